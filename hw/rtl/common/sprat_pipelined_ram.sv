// A RAM with a read latency of two cycles, whose output holds until the next read. Block RAM's
// clock-to-output delay takes most of a cycle, so logic may follow only the second register.
module sprat_pipelined_ram #(
  parameter int Width = 8,
  parameter int Depth = 16
) (
  input  logic                     clk_i,
  input  logic                     write_i,
  input  logic [$clog2(Depth)-1:0] write_address_i,
  input  logic [Width-1:0]         write_data_i,
  input  logic                     read_i,
  input  logic [$clog2(Depth)-1:0] read_address_i,
  output logic [Width-1:0]         read_data_o
);
  logic [Width-1:0] word;
  logic read_q;

  sprat_ram #(.Width(Width), .Depth(Depth)) u_ram (.*, .read_data_o(word));

  always_ff @(posedge clk_i) begin
    read_q <= read_i;
    if (read_q) read_data_o <= word;
  end
endmodule
