// A table of 32-bit words in block RAM, with the read latency of sprat_pipelined_ram.
module sprat_rom #(
  parameter int                     Depth = 2,
  parameter logic [Depth-1:0][31:0] Words = '0  // word 0 in the most significant bits
) (
  input  logic                     clk_i,
  input  logic                     read_i,
  input  logic [$clog2(Depth)-1:0] address_i,
  output logic [31:0]              word_o
);
  logic [31:0] words[Depth], word_q;
  logic read_q;

  initial for (int n = 0; n < Depth; n++) words[n] = Words[Depth-1-n];

  always_ff @(posedge clk_i) begin
    read_q <= read_i;
    if (read_i) word_q <= words[address_i];
    if (read_q) word_o <= word_q;
  end
endmodule
