// Queues the lanes that are ready for their next step, from several concurrent sources. The
// lowest-numbered source has priority. It cannot starve the others, because each of its lanes soon
// depends on one of them.
module sprat_ready_queue
  import sprat_engine_pkg::*;
#(
  parameter int Lanes   = 16,
  parameter int Sources = 2
) (
  input  logic                      clk_i,
  input  logic                      rst_ni,
  input  logic  [Sources-1:0]       in_valid_i,
  input  lane_ready_t [Sources-1:0] in_i,
  output logic                      out_valid_o,
  output lane_ready_t               out_o
);
  logic [Sources-1:0] head_valid;
  lane_ready_t head[Sources];

  for (genvar n = 0; n < Sources; n++) begin : g_source
    localparam logic [Sources-1:0] HigherPriorityMask = Sources'((1 << n) - 1);

    sprat_fifo #(.Width($bits(lane_ready_t)), .Depth(Lanes)) u_queue (
      .clk_i, .rst_ni, .in_valid_i(in_valid_i[n]), .in_data_i(in_i[n]),
      .out_valid_o(head_valid[n]), .out_ready_i((head_valid & HigherPriorityMask) == '0),
      .out_data_o(head[n])
    );
  end

  always_ff @(posedge clk_i) begin
    out_valid_o <= rst_ni && head_valid != '0;
    for (int n = Sources - 1; n >= 0; n--) if (head_valid[n]) out_o <= head[n];
  end
endmodule
