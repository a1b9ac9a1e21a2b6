// Multiplies the outer words by subkeys and adds subkeys to the inner ones, in MultiplyCycles. This
// is the first step of every round, and the entire output transform.
module sprat_idea_key_mixing
  import sprat_idea_pkg::*;
#(
  parameter int Iterations  = 1,
  parameter int Layer = 0
) (
  input  logic                      clk_i,
  input  subkey_write_t             write_i,

  input  logic                      read_i,   // LookupCycles before the words
  input  subkey_address_t           address_i,

  input  logic [MultiplyCycles-1:0] valid_i,  // bit n: `words_i` was valid n cycles ago
  input  words_t                    words_i,
  output words_t                    words_o
);
  pair_t factors, addends, inner, sums_q;
  word_t a, d;

  sprat_idea_subkeys #(.Iterations(Iterations), .Layer(Layer), .Pair(PairFactors)) u_factors (
    .clk_i, .write_i, .read_i, .address_i, .subkeys_o(factors)
  );
  sprat_idea_subkeys #(.Iterations(Iterations), .Layer(Layer), .Pair(PairAddends)) u_addends (
    .clk_i, .write_i, .read_i, .address_i, .subkeys_o(addends)
  );

  sprat_idea_multiplier u_a (
    .clk_i, .valid_i, .a_i(words_i.a), .b_i(factors.first), .product_o(a)
  );
  sprat_idea_multiplier u_d (
    .clk_i, .valid_i, .a_i(words_i.d), .b_i(factors.second), .product_o(d)
  );

  always_ff @(posedge clk_i) begin
    if (valid_i[0]) sums_q <= {words_i.b + addends.first, words_i.c + addends.second};
  end
  sprat_delay #(.Width($bits(pair_t)), .Cycles(MultiplyCycles - 1)) u_inner (
    .clk_i, .valid_i(valid_i[MultiplyCycles-1:1]), .data_i(sums_q), .data_o(inner)
  );

  assign words_o = {a, inner, d};
endmodule
