// A RAM with one write port and one read port. Read data is valid one cycle after `read_i`, and
// holds until the next read. Reading an address while it is written returns an undefined value.
module sprat_ram #(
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
  (* no_rw_check *) logic [Width-1:0] words[Depth];

  always_ff @(posedge clk_i) begin
    if (write_i) words[write_address_i] <= write_data_i;
    if (read_i) read_data_o <= words[read_address_i];
`ifndef SYNTHESIS
    if (read_i && write_i && read_address_i == write_address_i) read_data_o <= 'x;
`endif
  end
endmodule
