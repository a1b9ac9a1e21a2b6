// The low word of a product, in MultiplyCycles, on three multipliers of 16 bits by 16.
module sprat_word_multiplier
  import sprat_loop_pkg::*;
(
  input  logic                      clk_i,
  input  logic [MultiplyCycles-1:0] valid_i,  // bit n: the factors were valid n cycles ago
  input  word_t                     a_i,
  input  word_t                     b_i,
  output word_t                     product_o
);
  logic [1:0][15:0] a_q, b_q, low_q, cross_products_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[2]) product_o <= {low_q[1] + cross_products_q[0] + cross_products_q[1], low_q[0]};
    if (valid_i[1]) begin
      low_q <= a_q[0] * b_q[0];
      cross_products_q <= {a_q[0] * b_q[1], a_q[1] * b_q[0]};
    end
    if (valid_i[0]) {a_q, b_q} <= {a_i, b_i};
  end
endmodule
