// Types and functions that the engine's modules share.
package sprat_engine_pkg;
  import sprat_layout_pkg::*;
  import sprat_pkg::*;

  // A lane processes its packet one chunk at a time. The descriptor is its first chunk.
  localparam int ChunkBytes = 128;

  typedef logic [$clog2(ChunkBytes/8)-1:0] word_index_t;
  typedef logic [$clog2(ChunkBytes):0] chunk_length_t;
  typedef logic [31:3] word_address_t;  // within packet memory
  typedef logic [$clog2(Rings)-1:0] ring_t;

  // The descriptor fields that do not depend on the contents of the key slot.
  typedef struct packed {
    mode_e      mode;
    logic       open;
    logic       extended;
    slot_t      slot;
    length_t    length;
    logic [4:0] associated_length;
    logic [5:0] tag_length;
  } job_t;

  typedef struct packed {
    word_address_t source;
    word_address_t destination;
    logic [31:0]   sequence_high;
  } operands_t;

  typedef struct packed {
    cipher_e cipher;
    hash_e   hash;
  } cores_t;

  typedef struct packed {
    logic          install;
    slot_t         slot;
    cores_t        cores;
    logic [5:0]    key_length;
    word_address_t source;
  } key_job_t;

  // A decoded descriptor, as passed to sprat_job_issue.
  typedef struct packed {
    lane_t      lane;
    status_e    status;
    logic       is_key_job;
    key_job_t   key_job;
    mode_e      mode;
    logic       has_odd_word_count;
    logic [5:0] tag_length;
  } decoded_job_t;

  // Tells the sequencer that a lane is ready for its next step, or for its first.
  typedef struct packed {
    lane_t   lane;
    status_e status;
    logic    first;
    logic    is_key_job;
    cores_t  cores;
  } lane_ready_t;

  typedef enum logic [1:0] {ReadDescriptor, ReadChunk, ReadKey} read_kind_e;

  typedef struct packed {
    lane_t         lane;
    word_address_t address;
    chunk_length_t bytes;
  } transfer_t;

  // A little-endian word from packet memory. `failed` also covers the transfer's earlier words.
  typedef struct packed {
    read_kind_e  kind;
    lane_t       lane;
    word_index_t index;
    logic        last;
    logic        failed;
    logic [63:0] data;
  } read_word_t;

  // The destinations of a result of the cipher unit, and the HMAC command that follows it.
  typedef struct packed {
    logic        two_words;
    logic        store;
    word_index_t store_word;
    logic [1:0]  mac_halves;
    logic [3:0]  mac_word;
    logic        mac_block;
    logic        mac_finish;
    length_t     mac_length;
    hash_e       hash;
    slot_t       slot;
  } writeback_t;

  typedef struct packed {
    logic [1:0]  halves;
    lane_t       lane;
    logic [3:0]  word;
    logic [63:0] data;
    logic        command;
    mac_op_e     op;
    hash_e       hash;
    slot_t       slot;
    length_t     length;
  } mac_input_t;

  typedef struct packed {
    lane_t   lane;
    status_e status;
  } job_status_t;

  function automatic lane_ready_t make_lane_ready(lane_t lane, status_e status);
    return '{lane: lane, status: status, first: 1'b0, is_key_job: 1'b0, cores: '0};
  endfunction

  // Converts between the byte order of the bus and that of the cores.
  function automatic logic [63:0] swap_bytes(logic [63:0] word);
    for (int n = 0; n < 8; n++) swap_bytes[8*n+:8] = word[56-8*n+:8];
  endfunction

  function automatic logic uses_hmac(mode_e mode, logic [5:0] tag_length);
    return tag_length != 0 && mode != ModeGcm;
  endfunction
endpackage
