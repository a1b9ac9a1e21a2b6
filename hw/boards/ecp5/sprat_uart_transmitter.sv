// A UART transmitter for 8N1. Sends a message of `Bytes` bytes, least significant byte first.
module sprat_uart_transmitter #(
  parameter int CyclesPerBit = 100,
  parameter int Bytes        = 1
) (
  input  logic               clk_i,
  input  logic               rst_ni,
  input  logic               start_i,  // aborts a transmission in progress
  input  logic [8*Bytes-1:0] data_i,
  output logic               line_o
);
  localparam int Bits = $clog2(CyclesPerBit);

  logic [10*Bytes-1:0] framed, shift_q;
  logic [Bits:0] bit_timer_q;  // its MSB is set at the end of each bit

  for (genvar n = 0; n < Bytes; n++) begin : g_frame
    assign framed[10*n+:10] = {1'b1, data_i[8*n+:8], 1'b0};
  end

  always_ff @(posedge clk_i) begin
    bit_timer_q <=
        start_i || bit_timer_q[Bits] ? (Bits + 1)'(CyclesPerBit - 2) : bit_timer_q - 1'b1;
    if (start_i) shift_q <= framed;
    else if (bit_timer_q[Bits]) shift_q <= {1'b1, shift_q[10*Bytes-1:1]};
    line_o <= shift_q[0];
    if (!rst_ni) {bit_timer_q, shift_q} <= '1;
  end
endmodule
