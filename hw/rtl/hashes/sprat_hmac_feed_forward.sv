// Merges the cores' results one word at a time, and adds each block's input state (feed-forward).
module sprat_hmac_feed_forward
  import sprat_layout_pkg::*;
  import sprat_hash_pkg::*;
#(
  parameter logic [15:0] PresentCores    = 16'b10,  // as returned by `get_hash_mask`
  parameter int          LaneBits = 4
) (
  input  logic                clk_i,
  input  logic                rst_ni,

  input  logic                start_write_i,
  input  logic [LaneBits+2:0] start_address_i,  // lane and word
  input  hash_word_t          start_word_i,

  input  logic                in_valid_i [HashCount],
  input  hash_result_t        in_result_i[HashCount],

  output logic                out_valid_o,
  output hash_result_t        out_result_o
);
  logic [HashCount-1:0] head_valid;
  hash_result_t heads[HashCount], result_q[3];
  logic [2:0] valid_q;
  hash_word_t start_word;

  // Cores may finish simultaneously. The block input rate is at most half the result output rate,
  // so the FIFO occupancy is low.
  for (genvar core = 0; core < HashCount; core++) begin : g_core
    if (PresentCores[core]) begin : g_present
      sprat_fifo #(.Width($bits(hash_result_t)), .Depth(16)) u_results (
        .clk_i, .rst_ni, .in_valid_i(in_valid_i[core]), .in_data_i(in_result_i[core]),
        .out_valid_o(head_valid[core]), .out_ready_i(head_valid >> core >> 1 == '0),
        .out_data_o(heads[core])
      );
    end else begin : g_absent
      assign {head_valid[core], heads[core]} = '0;
    end
  end

  sprat_pipelined_ram #(.Width(32), .Depth(8 * 2 ** LaneBits)) u_start_states (
    .clk_i,
    .write_i(start_write_i), .write_address_i(start_address_i), .write_data_i(start_word_i),
    .read_i(valid_q[0]), .read_address_i({result_q[0].job.lane[LaneBits-1:0], result_q[0].index}),
    .read_data_o(start_word)
  );

  always_ff @(posedge clk_i) begin
    for (int core = 0; core < HashCount; core++) begin
      if (head_valid[core]) result_q[0] <= heads[core];
    end
    if (valid_q[0]) result_q[1] <= result_q[0];
    if (valid_q[1]) result_q[2] <= result_q[1];
    if (valid_q[2]) begin
      out_result_o <= result_q[2];
      out_result_o.word <= result_q[2].word + start_word;
    end
    {out_valid_o, valid_q} <= {valid_q, head_valid != '0};
    if (!rst_ni) {out_valid_o, valid_q} <= '0;
  end
endmodule
