// The bare DES core between registers, so that routing times the paths from and to its ports.
module sprat_des_registered
  import sprat_pkg::*;
#(
  parameter int Rounds         = 1,
  parameter int RoundsPerCycle = 1
) (
  input  logic         clk_i,
  input  logic         rst_ni,

  input  logic         key_start_i,
  input  logic         key_erase_i,
  input  slot_t        key_slot_i,
  input  logic [5:0]   key_bytes_i,
  input  logic [255:0] key_i,
  output logic         key_done_o,

  input  logic         in_valid_i,
  output logic         in_ready_o,
  input  lane_t        in_lane_i,
  input  slot_t        in_slot_i,
  input  logic         in_decrypt_i,
  input  logic [63:0]  in_block_i,

  output logic         out_valid_o,
  output lane_t        out_lane_o,
  output logic [63:0]  out_block_o
);
  logic rst_nq, key_start_q, key_erase_q, key_done, in_valid_q, in_ready, in_decrypt_q, out_valid;
  slot_t key_slot_q, in_slot_q;
  lane_t in_lane_q, out_lane;
  logic [5:0] key_bytes_q;
  logic [255:0] key_q;
  logic [63:0] in_block_q, out_block;

  always_ff @(posedge clk_i) begin
    {rst_nq, key_start_q, key_erase_q} <= {rst_ni, key_start_i, key_erase_i};
    {key_slot_q, key_bytes_q, key_q} <= {key_slot_i, key_bytes_i, key_i};
    {in_valid_q, in_lane_q, in_slot_q} <= {in_valid_i, in_lane_i, in_slot_i};
    {in_decrypt_q, in_block_q} <= {in_decrypt_i, in_block_i};
    {key_done_o, in_ready_o} <= {key_done, in_ready};
    {out_valid_o, out_lane_o, out_block_o} <= {out_valid, out_lane, out_block};
  end

  sprat_des #(.Rounds(Rounds), .RoundsPerCycle(RoundsPerCycle)) u_core (
    .clk_i, .rst_ni(rst_nq),
    .key_start_i(key_start_q), .key_erase_i(key_erase_q), .key_slot_i(key_slot_q),
    .key_bytes_i(key_bytes_q), .key_i(key_q), .key_done_o(key_done),
    .in_valid_i(in_valid_q), .in_ready_o(in_ready), .in_lane_i(in_lane_q), .in_slot_i(in_slot_q),
    .in_decrypt_i(in_decrypt_q), .in_block_i(in_block_q),
    .out_valid_o(out_valid), .out_lane_o(out_lane), .out_block_o(out_block)
  );
endmodule
