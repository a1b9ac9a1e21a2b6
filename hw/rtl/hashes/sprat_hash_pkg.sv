// Types that the hash cores and the HMAC unit share.
//
// A word is an integer in its hash's endianness. Only the rings and the digest are in byte order.
package sprat_hash_pkg;
  import sprat_layout_pkg::*;
  import sprat_pkg::*;

  typedef logic [31:0] hash_word_t;

  // The purpose of one compression.
  typedef enum logic [2:0] {
    PassBody,      // a complete block of the message
    PassTail,      // the remainder, the padding's 1 bit, and the length if it fits
    PassLength,    // the length, if it did not fit
    PassOuter,     // the inner digest
    PassInnerKey,  // the key XOR ipad
    PassOuterKey,  // the key XOR opad
    PassFlush      // zeros, which overwrite the residue of earlier blocks
  } hash_pass_e;

  typedef struct packed {
    hash_pass_e pass;
    lane_t      lane;
    hash_e      hash;
    slot_t      slot;
    length_t    length;
  } hash_job_t;

  // One word of a block's result.
  typedef struct packed {
    hash_job_t  job;
    logic [2:0] index;
    logic       last;
    hash_word_t word;
  } hash_result_t;

  // The constants that describe a core's hash to the HMAC unit.
  typedef struct packed {
    hash_word_t [7:0] initial_state;
    logic             little_endian;
    logic [6:0]       block_cycles;
  } hash_traits_t;

  // Identifies the block and step in one pipeline register of a stage: see sprat_hash_stages.
  typedef struct packed {
    logic       valid;
    logic       first;    // of this stage's steps
    logic       last;
    logic [1:0] quarter;       // of the hash's steps
    logic [4:0] step;          // within the quarter
    logic [3:0] buffer_index;  // selects the block's message buffer
  } hash_token_t;

  // Element n is the token of the step that is in its cycle n.
  typedef hash_token_t [6:0] hash_tokens_t;

  function automatic hash_word_t rotate_left(hash_word_t word, int amount);
    return word << amount | word >> (32 - amount);
  endfunction

  function automatic hash_word_t swap_bytes(hash_word_t word);
    return {word[7:0], word[15:8], word[23:16], word[31:24]};
  endfunction

  // Ch and Maj of FIPS 180-4, section 4.1.
  function automatic hash_word_t choose(hash_word_t x, hash_word_t y, hash_word_t z);
    return x & y | ~x & z;
  endfunction

  function automatic hash_word_t majority(hash_word_t x, hash_word_t y, hash_word_t z);
    return x & y | x & z | y & z;
  endfunction

  // The padding's 1 bit takes one byte, and the length takes the last eight bytes of a block.
  function automatic logic is_length_in_tail_block(logic [5:0] tail_bytes);
    return tail_bytes inside {[0:55]};
  endfunction

  // The first hash after `after` that is set in `present_cores`, or HashNone.
  function automatic hash_e find_next_hash(logic [15:0] present_cores, hash_e after);
    find_next_hash = HashNone;
    for (int core = HashCount - 1; core > 0; core--) begin
      if (present_cores[core] && core > int'(after)) find_next_hash = hash_e'(core);
    end
  endfunction
endpackage
