// Delays a value by `Cycles` cycles, in parallel with a pipeline.
module sprat_delay #(
  parameter int Width  = 16,
  parameter int Cycles = 1
) (
  input  logic              clk_i,
  input  logic [Cycles-1:0] valid_i,  // bit n: a value was input n cycles ago
  input  logic [Width-1:0]  data_i,
  output logic [Width-1:0]  data_o
);
  for (genvar n = 0; n < Cycles; n++) begin : g_cycle
    logic [Width-1:0] data_q;

    if (n == 0) begin : g_first
      always_ff @(posedge clk_i) if (valid_i[n]) data_q <= data_i;
    end else begin : g_later
      always_ff @(posedge clk_i) if (valid_i[n]) data_q <= g_cycle[n-1].data_q;
    end
  end

  assign data_o = g_cycle[Cycles-1].data_q;
endmodule
