// Applies the S-box, its inverse or the identity to two bytes, in one dual-port block ROM. The
// output is valid one cycle after `read_i`, and holds until the next read.
module sprat_aes_sbox
  import sprat_aes_pkg::*;
(
  input  logic        clk_i,
  input  logic        read_i,
  input  logic        substitute_i,
  input  logic        inverse_i,
  input  logic [15:0] bytes_i,
  output logic [15:0] bytes_o
);
  logic [7:0] entries[1024];

  initial begin
    for (int n = 0; n < 256; n++) begin
      entries[{2'b00, 8'(n)}] = 8'(n);
      entries[{2'b01, 8'(n)}] = 8'(n);
      entries[{2'b10, 8'(n)}] = sub_byte(8'(n));
      entries[{2'b11, sub_byte(8'(n))}] = 8'(n);
    end
  end

  always_ff @(posedge clk_i) begin
    if (read_i) begin
      bytes_o[15:8] <= entries[{substitute_i, inverse_i, bytes_i[15:8]}];
      bytes_o[7:0]  <= entries[{substitute_i, inverse_i, bytes_i[7:0]}];
    end
  end
endmodule
