// A UART receiver for 8N1. A low stop bit is reported as a break, and outputs no byte.
module sprat_uart_receiver #(
  parameter int CyclesPerBit = 100  // at least 4
) (
  input  logic       clk_i,
  input  logic       rst_ni,
  input  logic       line_i,
  output logic       valid_o,
  output logic       break_o,
  output logic [7:0] data_o
);
  localparam int Bits = $clog2(CyclesPerBit);

  logic [2:0] line_q;          // two synchronizer stages, and one for edge detection
  logic [Bits:0] bit_timer_q;  // its MSB is set in the middle of each bit
  logic [3:0] bit_index_q;
  logic busy_q;

  always_ff @(posedge clk_i) begin
    line_q <= {line_q[1:0], line_i};
    {valid_o, break_o} <= '0;
    if (!busy_q) begin
      busy_q <= line_q[2] && !line_q[1];
      bit_timer_q <= (Bits + 1)'(CyclesPerBit / 2 - 2);
      bit_index_q <= '0;
    end else if (!bit_timer_q[Bits]) begin
      bit_timer_q <= bit_timer_q - 1'b1;
    end else begin
      bit_timer_q <= (Bits + 1)'(CyclesPerBit - 2);
      bit_index_q <= bit_index_q + 1'b1;
      case (bit_index_q)
        4'd0: busy_q <= !line_q[1];  // rejects a glitch as a start bit
        4'd9: {busy_q, valid_o, break_o} <= {1'b0, line_q[1], !line_q[1]};
        default: data_o <= {line_q[1], data_o[7:1]};
      endcase
    end
    if (!rst_ni) {busy_q, valid_o, break_o} <= '0;
  end
endmodule
