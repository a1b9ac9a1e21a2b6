// Adds two serial words, with no delay.
module sprat_idea_serial_adder (
  input  logic clk_i,
  input  logic last_i,  // high with the words' MSBs
  input  logic a_i,
  input  logic b_i,
  output logic sum_o
);
  logic carry_q;

  assign sum_o = a_i ^ b_i ^ carry_q;

  always_ff @(posedge clk_i) carry_q <= !last_i && (a_i == b_i ? a_i : carry_q);
endmodule
