// Multiplies in GCM's field (NIST SP 800-38D, section 6.3). The MSB is the coefficient of x^0, so a
// right shift multiplies by x.
//
// Operands must be at least `Cycles` apart. Each cycle multiplies the left operand by one digit of
// the right, highest powers first (Horner's rule). The latency is at most `Cycles` + 6 cycles.
module sprat_gf128_multiplier
  import sprat_pkg::*;
#(
  parameter int Cycles = 16  // 1, 2, 4, 8 or 16
) (
  input  logic         clk_i,
  input  logic         rst_ni,

  input  logic         in_valid_i,
  input  lane_t        in_lane_i,
  input  logic [127:0] in_left_i,
  input  logic [127:0] in_right_i,

  output logic         out_valid_o,
  output lane_t        out_lane_o,
  output logic [127:0] out_product_o
);
  localparam int Digit = 128 / Cycles;
  localparam int Stages = Digit <= 16 ? 1 : $clog2(Digit) - 2;

  logic [127:0] left_q, right_q;
  logic [Cycles-1:0] digits_q, remaining_digits;  // one bit for each digit still in `right_q`
  logic [Stages:0] valid, first_q;
  logic [Stages:1] valid_q, last_q;
  lane_t [Stages:0] lane_q;
  logic [2*Digit-2:0] parts[Cycles];

  assign valid = {valid_q, digits_q[0]};
  assign remaining_digits = Cycles'({1'b0, digits_q} >> 1);

  for (genvar n = 0; n < Cycles; n++) begin : g_part
    sprat_carryless_multiplier #(.Width(Digit), .Stages(Stages)) u_part (
      .clk_i, .valid_i(valid[Stages-1:0]), .left_i(left_q[Digit*n+:Digit]),
      .right_i(right_q[Digit-1:0]), .product_o(parts[n])
    );
  end

  // Returns `sum` times x^Digit, plus the partial products.
  function automatic logic [127+Digit:0] accumulate_products(logic [127:0] sum);
    accumulate_products = {Digit'(0), sum};
    for (int n = 0; n < Cycles; n++) accumulate_products[Digit*n+1+:2*Digit-1] ^= parts[n];
  endfunction

  // x^128 is 1 + x + x^2 + x^7. The terms that this reduction itself carries past x^127 are folded
  // into `excess` first.
  function automatic logic [127:0] reduce_product(logic [127+Digit:0] wide);
    logic [127:0] excess = 128'(wide[Digit-1:0]) << 128 - Digit;
    excess ^= (excess << 127) ^ (excess << 126) ^ (excess << 121);
    return wide[Digit+:128] ^ excess ^ (excess >> 1) ^ (excess >> 2) ^ (excess >> 7);
  endfunction

  always_ff @(posedge clk_i) begin
    if (in_valid_i) begin
      {left_q, right_q, lane_q[0]} <= {in_left_i, in_right_i, in_lane_i};
    end else if (Cycles > 1 && valid[0]) begin
      right_q <= right_q >> Digit;
    end
    digits_q <= in_valid_i ? '1 : remaining_digits;
    valid_q <= valid[Stages-1:0];
    first_q <= {first_q[Stages-1:0], in_valid_i};
    {out_valid_o, last_q} <= {last_q, valid[0] && !remaining_digits[0]};
    {out_lane_o, lane_q[Stages:1]} <= lane_q;
    if (valid[Stages]) begin
      out_product_o <=
          reduce_product(accumulate_products(Cycles == 1 || first_q[Stages] ? '0 : out_product_o));
    end
    if (!rst_ni) {digits_q, valid_q, last_q, out_valid_o} <= '0;
  end

`ifndef SYNTHESIS
  always_ff @(posedge clk_i) begin
    if (rst_ni && in_valid_i) assert (remaining_digits == '0)
        else $error("operands are less than Cycles apart");
  end
`endif
endmodule
