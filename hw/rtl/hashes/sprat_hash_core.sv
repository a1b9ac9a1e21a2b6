// The common interface of the hash cores; `Hash` selects the implementation. A core runs the steps
// of a compression function on 64-byte blocks. The HMAC unit does the padding and the feed-forward.
//
// A block is input in 16 consecutive cycles, with `in_index_i` incrementing: a message word in each
// cycle, a state word in each of the first few, and the job in the first. Blocks start at least
// `traits_o.block_cycles` apart. The working variables after the last step are output one word per
// cycle, with the job, without backpressure. Blocks complete in order.
//
// After 16 further blocks, a core retains no part of an earlier block's message or state.
module sprat_hash_core
  import sprat_layout_pkg::*;
  import sprat_hash_pkg::*;
#(
  parameter hash_e Hash   = HashMd5,
  parameter int    Rounds = 1  // steps per cycle: 1, 2 or 4
) (
  input  logic         clk_i,
  input  logic         rst_ni,
  output hash_traits_t traits_o,

  input  logic         in_valid_i,
  input  logic [3:0]   in_index_i,
  input  hash_job_t    in_job_i,
  input  hash_word_t   in_message_i,
  input  hash_word_t   in_state_i,

  output logic         out_valid_o,
  output hash_result_t out_result_o
);
  `include "sprat_hashes.svh"
endmodule
