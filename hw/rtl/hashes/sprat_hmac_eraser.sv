// Erases keys: zeroes a slot, zeroes the ring from which a key was loaded, or flushes the unit.
//
// A flush zeroes every ring, since a reset may have left a key in one. It also sends a zero block
// from every lane through every core. That overwrites each register and RAM word in the datapath,
// which therefore needs no clearing logic.
module sprat_hmac_eraser
  import sprat_pkg::*;
#(
  parameter int Lanes = 16
) (
  input  logic       clk_i,
  input  logic       rst_ni,

  input  logic       command_valid_i,
  input  mac_op_e    command_op_i,
  input  lane_t      command_lane_i,
  input  slot_t      command_slot_i,

  input  logic       key_loaded_i,
  input  logic       flushed_i,  // a lane's zero block has left the last core
  input  lane_t      flushed_lane_i,

  output logic       zero_slot_o,
  output logic       zero_ring_o,
  output logic       flush_lane_o,
  output slot_t      slot_o,
  output lane_t      lane_o,
  output logic [3:0] word_o,

  output logic       done_o,
  output lane_t      done_lane_o
);
  localparam lane_t LastLane = lane_t'(Lanes - 1);

  logic flushing_q;

  always_ff @(posedge clk_i) begin
    // Blocks complete in order, so the last lane's block ends the flush.
    done_o <= flushed_i && flushed_lane_i == LastLane;
    flush_lane_o <= 1'b0;

    if (zero_slot_o || zero_ring_o) begin
      word_o <= word_o + 1'b1;
      if (word_o == '1) begin
        {zero_slot_o, zero_ring_o} <= '0;
        if (flushing_q) flush_lane_o <= 1'b1;
        else done_o <= 1'b1;
      end
    end

    if (flush_lane_o && lane_o != LastLane) {zero_ring_o, lane_o} <= {1'b1, lane_o + 1'b1};
    if (key_loaded_i) zero_ring_o <= 1'b1;

    if (command_valid_i) begin
      {slot_o, done_lane_o, word_o} <= {command_slot_i, command_lane_i, 4'd0};
      lane_o <= command_op_i == MacFlush ? '0 : command_lane_i;
      zero_slot_o <= command_op_i == MacErase;
      {zero_ring_o, flushing_q} <= {2{command_op_i == MacFlush}};
    end

    if (!rst_ni) {zero_slot_o, zero_ring_o, flush_lane_o, done_o} <= '0;
  end
endmodule
