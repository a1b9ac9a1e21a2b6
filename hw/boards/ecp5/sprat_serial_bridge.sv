// Turns each request from the UART into one 32-bit access to the registers or to packet memory.
// The protocol is in hw/boards/README.md.
module sprat_serial_bridge #(
  parameter int CyclesPerBit = 100,
  parameter int MemoryBytes  = 32768
) (
  input  logic        clk_i,
  input  logic        rst_ni,
  input  logic        uart_i,
  output logic        uart_o,

  // Stable until the first byte of the next request is received.
  output logic [23:0] address_o,
  output logic [31:0] write_data_o,

  output logic        memory_write_o,
  output logic        memory_read_o,
  input  logic        memory_done_i,
  input  logic [31:0] memory_data_i,

  // Named after the accelerator's ports. A response is always accepted.
  output logic        s_axil_awvalid,
  input  logic        s_axil_awready,
  output logic        s_axil_wvalid,
  input  logic        s_axil_wready,
  input  logic        s_axil_bvalid,
  input  logic [1:0]  s_axil_bresp,
  output logic        s_axil_arvalid,
  input  logic        s_axil_arready,
  input  logic        s_axil_rvalid,
  input  logic [31:0] s_axil_rdata,
  input  logic [1:0]  s_axil_rresp
);
  localparam int RegisterBytes = 4096;
  localparam logic [1:0] Rejected = 2'd3;

  typedef struct packed {
    logic [31:0] data;
    logic [23:0] address;
    logic [5:0]  reserved;
    logic        memory;
    logic        write;
  } request_t;

  request_t request_q;
  logic [7:0] received;
  logic [2:0] count_q;
  logic [31:0] reply_data_q;
  logic [23:0] address_mask;
  logic [1:0] reply_status_q;
  logic received_valid, line_break, complete_q, accept_q, reject_q, reply_q, well_formed;

  assign address_o    = request_q.address;
  assign write_data_o = request_q.data;
  assign address_mask = request_q.memory ? 24'(MemoryBytes - 4) : 24'(RegisterBytes - 4);
  assign well_formed  = request_q.reserved == '0 && (request_q.address & ~address_mask) == '0;

  sprat_uart_receiver #(.CyclesPerBit(CyclesPerBit)) u_receiver (
    .clk_i, .rst_ni, .line_i(uart_i),
    .valid_o(received_valid), .break_o(line_break), .data_o(received)
  );

  always_ff @(posedge clk_i) begin
    if (received_valid) begin
      request_q <= {received, request_q[63:8]};
      count_q <= count_q + 1'b1;
    end
    complete_q <= received_valid && count_q == '1;
    accept_q <= complete_q && well_formed;
    reject_q <= complete_q && !well_formed;
    if (line_break) count_q <= '0;
    if (!rst_ni) {count_q, complete_q, accept_q, reject_q} <= '0;
  end

  always_ff @(posedge clk_i) begin
    memory_write_o <= accept_q && request_q.memory && request_q.write;
    memory_read_o <= accept_q && request_q.memory && !request_q.write;
    if (s_axil_awready) s_axil_awvalid <= 1'b0;
    if (s_axil_wready) s_axil_wvalid <= 1'b0;
    if (s_axil_arready) s_axil_arvalid <= 1'b0;
    if (accept_q && !request_q.memory) begin
      {s_axil_awvalid, s_axil_wvalid, s_axil_arvalid} <= request_q.write ? 3'b110 : 3'b001;
    end
    if (!rst_ni) begin
      {memory_write_o, memory_read_o, s_axil_awvalid, s_axil_wvalid, s_axil_arvalid} <= '0;
    end
  end

  always_ff @(posedge clk_i) begin
    reply_q <= reject_q || memory_done_i || s_axil_bvalid || s_axil_rvalid;
    reply_data_q <= request_q.memory ? memory_data_i : s_axil_rdata;
    if (reject_q || request_q.write) reply_data_q <= '0;
    if (reject_q) reply_status_q <= Rejected;
    else if (request_q.memory) reply_status_q <= '0;
    else reply_status_q <= request_q.write ? s_axil_bresp : s_axil_rresp;
    if (!rst_ni) reply_q <= 1'b0;
  end

  sprat_uart_transmitter #(.CyclesPerBit(CyclesPerBit), .Bytes(5)) u_transmitter (
    .clk_i, .rst_ni, .start_i(reply_q), .data_i({reply_data_q, 6'b0, reply_status_q}),
    .line_o(uart_o)
  );
endmodule
