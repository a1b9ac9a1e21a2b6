// The common interface of the cipher cores; `Cipher` and `Architecture` select the implementation.
//
// Blocks: a block is accepted when `in_valid_i` and `in_ready_o` are both high, each with its own
// slot and direction. Its result is output once, with its lane, in any order, without backpressure.
// `in_ready_o` does not depend on the other inputs. A block for an erased slot also completes.
//
// Keys: `key_start_i` is a one-cycle pulse, while no block is in flight. The other key inputs must
// then be stable until `key_done_o` has been high for one cycle. Erasing zeroes the slot.
module sprat_cipher_core
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
#(
  parameter  cipher_e Cipher       = CipherDes,
  parameter  int      Architecture = 0,
  parameter  int      Rounds       = 1,
  localparam int      BlockBits    = 8 * get_block_bytes(Cipher)
) (
  input  logic                 clk_i,
  input  logic                 rst_ni,

  input  logic                 key_start_i,
  input  logic                 key_erase_i,
  input  slot_t                key_slot_i,
  input  logic [5:0]           key_bytes_i,
  input  logic [255:0]         key_i,
  output logic                 key_done_o,

  input  logic                 in_valid_i,
  output logic                 in_ready_o,
  input  lane_t                in_lane_i,
  input  slot_t                in_slot_i,
  input  logic                 in_decrypt_i,
  input  logic [BlockBits-1:0] in_block_i,

  output logic                 out_valid_o,
  output lane_t                out_lane_o,
  output logic [BlockBits-1:0] out_block_o
);
  `include "sprat_ciphers.svh"
endmodule
