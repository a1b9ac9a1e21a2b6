// Multiplies modulo 2^16 + 1, where a word of zero stands for 2^16.
module sprat_idea_multiplier
  import sprat_idea_pkg::*;
(
  input  logic                      clk_i,
  input  logic [MultiplyCycles-1:0] valid_i,  // bit n: the factors were valid n cycles ago
  input  word_t                     a_i,
  input  word_t                     b_i,
  output word_t                     product_o
);
  // A 17th bit is free in an 18-bit multiplier, and avoids a bypass path for zero operands.
  logic [16:0] a_q, b_q;
  logic [32:0] full_q;
  logic [16:0] difference_q;

  // 2^16 is -1, so the high word is subtracted from the low word, and a borrow adds the modulus.
  always_ff @(posedge clk_i) begin
    if (valid_i[3]) product_o <= difference_q[15:0] + word_t'(difference_q[16]);
    if (valid_i[2]) difference_q <= {1'b0, full_q[15:0]} - full_q[32:16];
    if (valid_i[1]) full_q <= a_q * b_q;
    if (valid_i[0]) begin
      a_q <= {a_i == '0, a_i};
      b_q <= {b_i == '0, b_i};
    end
  end
endmodule
