// The part of a round after key mixing: two sequential multiplications, and one cycle for the XORs.
module sprat_idea_serial_diffusion
  import sprat_idea_pkg::*;
  import sprat_idea_serial_pkg::*;
(
  input  logic          clk_i,
  input  logic [15:0]   cycle_i,
  input  pair_t         subkeys_i,  // sampled when a multiplication starts
  input  serial_words_t serial_words_i,
  output serial_words_t serial_words_o
);
  localparam int Second = ProductCycles % 16;

  serial_words_t delayed_once, delayed_twice;
  logic first, delayed_first, sum, second, product_sum;

  for (genvar n = 0; n < $bits(serial_words_t); n++) begin : g_bypass
    sprat_idea_serial_delay #(.Cycles(ProductCycles)) u_first_delay (
      .clk_i, .bit_i(serial_words_i[n]), .bit_o(delayed_once[n])
    );
    sprat_idea_serial_delay #(.Cycles(ProductCycles)) u_second_delay (
      .clk_i, .bit_i(delayed_once[n]), .bit_o(delayed_twice[n])
    );
  end

  sprat_idea_serial_multiplier u_first (
    .clk_i, .first_i(cycle_i[0]), .last_i(cycle_i[15]), .subkey_i(subkeys_i.first),
    .bit_i(serial_words_i.a ^ serial_words_i.c), .bit_o(first)
  );
  sprat_idea_serial_adder u_sum (
    .clk_i, .last_i(cycle_i[Second-1]), .a_i(first), .b_i(delayed_once.b ^ delayed_once.d),
    .sum_o(sum)
  );
  sprat_idea_serial_multiplier u_second (
    .clk_i, .first_i(cycle_i[Second]), .last_i(cycle_i[Second-1]), .subkey_i(subkeys_i.second),
    .bit_i(sum), .bit_o(second)
  );
  sprat_idea_serial_delay #(.Cycles(ProductCycles)) u_product_delay (
    .clk_i, .bit_i(first), .bit_o(delayed_first)
  );
  sprat_idea_serial_adder u_product_sum (
    .clk_i, .last_i(cycle_i[2*Second-1]), .a_i(delayed_first), .b_i(second), .sum_o(product_sum)
  );

  always_ff @(posedge clk_i) begin
    serial_words_o <= '{a: delayed_twice.a ^ second, b: delayed_twice.c ^ second,
                        c: delayed_twice.b ^ product_sum, d: delayed_twice.d ^ product_sum};
  end

  logic unused;
  assign unused = ^cycle_i;
endmodule
