// Multiplies polynomials over GF(2), one pair per cycle. Above 16 bits it uses three half-width
// products instead of four (Karatsuba); below that, the extra additions cancel the saving.
//
// Bit n of `valid_i` is set n cycles after the operands were input. The product is valid `Stages`
// cycles after them, and holds until the next.
module sprat_carryless_multiplier #(
  parameter int Width  = 16,  // a power of two
  parameter int Stages = 1    // 1 up to 16 bits, 3 for 32, and one more for each doubling
) (
  input  logic               clk_i,
  input  logic [Stages-1:0]  valid_i,
  input  logic [Width-1:0]   left_i,
  input  logic [Width-1:0]   right_i,
  output logic [2*Width-2:0] product_o
);
  localparam int Half = Width / 2;

  typedef logic [2*Width-2:0] product_t;

  function automatic product_t multiply_schoolbook(logic [Width-1:0] left, logic [Width-1:0] right);
    multiply_schoolbook = '0;
    for (int n = 0; n < Width; n++)
      multiply_schoolbook ^= product_t'({left & {Width{right[n]}}}) << n;
  endfunction

  if (Width <= 16) begin : g_schoolbook
    always_ff @(posedge clk_i) begin
      if (valid_i[0]) product_o <= multiply_schoolbook(left_i, right_i);
    end
  end else begin : g_karatsuba
    // All levels of splitting fit in one cycle, so only the last level is registered.
    localparam int Split = Half == 16 ? 1 : 0;

    logic [2:0][Half-1:0] lefts, rights;
    logic [Width-2:0] parts[3];

    function automatic logic [2:0][Half-1:0] split_operand(logic [Width-1:0] operand);
      return {operand[Width-1:Half] ^ operand[Half-1:0], operand};
    endfunction

    if (Split == 1) begin : g_registers
      always_ff @(posedge clk_i) begin
        if (valid_i[0]) {lefts, rights} <= {split_operand(left_i), split_operand(right_i)};
      end
    end else begin : g_wires
      assign {lefts, rights} = {split_operand(left_i), split_operand(right_i)};
    end

    for (genvar n = 0; n < 3; n++) begin : g_part
      sprat_carryless_multiplier #(.Width(Half), .Stages(Stages - 1 - Split)) u_part (
        .clk_i, .valid_i(valid_i[Stages-2:Split]), .left_i(lefts[n]), .right_i(rights[n]),
        .product_o(parts[n])
      );
    end

    always_ff @(posedge clk_i) begin
      if (valid_i[Stages-1]) begin
        product_o <= {parts[1], 1'b0, parts[0]} ^
                     {Half'(0), parts[0] ^ parts[1] ^ parts[2], Half'(0)};
      end
    end
  end
endmodule
