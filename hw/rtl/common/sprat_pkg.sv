// Types that the cores, the units and the engine share.
//
// Blocks, words and keys have their first byte in their most significant bits. An 8-byte block on a
// 16-byte port occupies the upper half.
package sprat_pkg;
  import sprat_layout_pkg::*;

  // A lane is one packet in progress. Packets in different lanes are interleaved.
  typedef logic [7:0] lane_t;
  typedef logic [$clog2(Slots)-1:0] slot_t;
  typedef logic [13:0] length_t;

  // The operation that the cipher unit applies to a block.
  typedef enum logic [2:0] {
    BlockPass,   // with CipherNone: returns 8 bytes unchanged
    BlockStart,  // loads the IV or initial counter; for GCM, the nonce followed by a 32-bit 2
    BlockEcb,
    BlockCbc,
    BlockCtr,
    BlockGcm,
    BlockGcmAbsorb,  // associated data, or the final length block
    BlockGcmTag      // returns the tag XOR the block
  } block_op_e;

  // Key operations run only while their unit has no packet in flight.
  typedef enum logic [1:0] {
    KeyLoad,
    KeyErase,  // zeroes one slot, in every core
    KeyFlush   // overwrites key material in pipelines and lanes; the slot must be an erased one
  } key_op_e;

  // The operation that the HMAC unit applies to a lane's buffer.
  typedef enum logic [2:0] {
    MacBlock,    // hashes the most recent complete block of the message
    MacFinish,   // hashes the remainder of the message, and outputs the digest
    MacLoadKey,  // loads the first 64 bytes as the key of a slot, and zeroes them
    MacErase,    // as KeyErase
    MacFlush     // as KeyFlush
  } mac_op_e;

  // Bit n is set if core n is present in the configuration.
  function automatic logic [15:0] get_cipher_mask(int config_index);
    get_cipher_mask = '0;
    for (int core = 1; core < CipherCount; core++) begin
      get_cipher_mask[core] = get_cipher_rounds(config_index, cipher_e'(core)) != 0;
    end
  endfunction

  function automatic logic [15:0] get_hash_mask(int config_index);
    get_hash_mask = '0;
    for (int core = 1; core < HashCount; core++) begin
      get_hash_mask[core] = get_hash_rounds(config_index, hash_e'(core)) != 0;
    end
  endfunction
endpackage
