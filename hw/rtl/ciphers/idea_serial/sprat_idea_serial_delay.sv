// Delays one wire. Unlike sprat_delay it has no enable, so the simulator evaluates a single shift.
module sprat_idea_serial_delay #(
  parameter int Cycles = 2
) (
  input  logic clk_i,
  input  logic bit_i,
  output logic bit_o
);
  logic [Cycles-1:1] bits_q;

  always_ff @(posedge clk_i) {bits_q, bit_o} <= {bit_i, bits_q};
endmodule
