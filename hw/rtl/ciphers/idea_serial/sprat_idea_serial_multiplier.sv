// Multiplies a serial word by a parallel subkey, modulo 2^16 + 1, in ProductCycles. Three words are
// in flight, one in each stage: multiplication, subtraction of the high half from the low half, and
// addition of the modulus after a borrow.
module sprat_idea_serial_multiplier (
  input  logic        clk_i,
  input  logic        first_i,   // high with a word's LSB
  input  logic        last_i,    // high with its MSB
  input  logic [15:0] subkey_i,  // sampled only with `first_i`
  input  logic        bit_i,
  output logic        bit_o
);
  logic [16:0] subkey_q, high_q;
  logic [15:0] partial_q, low_q, difference_q;
  logic bit_q, is_zero_q, doubles_q, borrow_q, carry_q;

  // A word of zero represents 2^16. It is input as 2^15, and its product is doubled.
  always_ff @(posedge clk_i) begin
    automatic logic is_zero = (first_i || is_zero_q) && !bit_i;
    automatic logic [16:0] sum = 17'(partial_q) + (bit_q ? subkey_q : '0);
    automatic logic low = low_q[0] && !doubles_q;
    automatic logic high = doubles_q ? high_q[0] : high_q[1];
    automatic logic borrow = low == high ? borrow_q : high;

    {is_zero_q, bit_q} <= {is_zero, bit_i || (last_i && is_zero)};
    low_q <= {sum[0], low_q[15:1]};
    difference_q <= {low ^ high ^ borrow_q, difference_q[15:1]};
    bit_o <= difference_q[0] ^ carry_q;

    if (first_i) begin
      subkey_q <= {subkey_i == '0, subkey_i};
      {partial_q, borrow_q} <= '0;
      {high_q, doubles_q} <= {sum, is_zero_q};
      carry_q <= borrow || doubles_q;
    end else begin
      {partial_q, borrow_q} <= {sum[16:1], borrow};
      high_q[15:0] <= high_q[16:1];
      carry_q <= carry_q && difference_q[0];
    end
  end
endmodule
