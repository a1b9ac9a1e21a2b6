// Writes each result of the cipher unit, one word per cycle, to its lane's output chunk and to the
// HMAC unit. Marks the lane ready, unless it issues an HMAC command, whose completion does so.
module sprat_writeback
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
  import sprat_engine_pkg::*;
(
  input  logic         clk_i,
  input  logic         rst_ni,

  // A two-word result is held for a second cycle.
  input  logic         valid_i,
  input  lane_t        lane_i,
  input  logic [127:0] block_i,
  input  logic [127:0] ciphertext_i,
  input  writeback_t   writeback_i,

  output logic         store_o,
  output lane_t        store_lane_o,
  output word_index_t  store_word_o,
  output logic [63:0]  store_data_o,
  output mac_input_t   mac_o,

  output logic         lane_ready_valid_o,
  output lane_ready_t  lane_ready_o
);
  logic second_word_q, active, last, has_mac_command;
  logic lane_done_q;
  lane_t ready_lane_q;

  assign active = valid_i || second_word_q;
  assign last = second_word_q || (valid_i && !writeback_i.two_words);
  assign has_mac_command = writeback_i.mac_block || writeback_i.mac_finish;
  assign store_lane_o = mac_o.lane;

  always_ff @(posedge clk_i) begin
    // Only results to be stored are registered here: the result of BlockStart is GCM's hash key.
    if (active && writeback_i.store) begin
      store_word_o <= writeback_i.store_word | word_index_t'(second_word_q);
      store_data_o <= second_word_q ? block_i[63:0] : block_i[127:64];
    end
    if (active) begin
      mac_o.lane <= lane_i;
      mac_o.word <= writeback_i.mac_word + 4'(second_word_q);
      mac_o.data <= second_word_q ? ciphertext_i[63:0] : ciphertext_i[127:64];
      mac_o.op <= writeback_i.mac_finish ? MacFinish : MacBlock;
      {mac_o.hash, mac_o.slot} <= {writeback_i.hash, writeback_i.slot};
      mac_o.length <= writeback_i.mac_length;
    end
    second_word_q <= valid_i && writeback_i.two_words;
    store_o <= active && writeback_i.store;
    mac_o.halves <= active ? writeback_i.mac_halves : '0;
    mac_o.command <= last && has_mac_command;
    lane_done_q <= last && !has_mac_command;

    lane_ready_valid_o <= lane_done_q;
    if (lane_done_q) ready_lane_q <= mac_o.lane;

    if (!rst_ni) begin
      {second_word_q, store_o, mac_o.halves, mac_o.command} <= '0;
      {lane_done_q, lane_ready_valid_o} <= '0;
    end
  end

  assign lane_ready_o = make_lane_ready(ready_lane_q, StatusSuccess);

`ifndef SYNTHESIS
  always_ff @(posedge clk_i) begin
    if (rst_ni) assert (!(valid_i && second_word_q))
        else $error("valid_i is high in the cycle after a 16-byte result");
  end
`endif
endmodule
