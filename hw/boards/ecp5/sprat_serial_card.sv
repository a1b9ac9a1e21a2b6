// The accelerator with its own packet memory, both accessed through a UART.
module sprat_serial_card
  import sprat_layout_pkg::*;
#(
  parameter int Config       = ConfigCompact,
  parameter int CyclesPerBit = 100,
  parameter int MemoryBytes  = 32768
) (
  input  logic clk_i,
  input  logic rst_ni,
  input  logic uart_i,
  output logic uart_o,
  output logic interrupt_o
);
  logic s_axil_awvalid, s_axil_awready, s_axil_wvalid, s_axil_wready, s_axil_bvalid;
  logic s_axil_arvalid, s_axil_arready, s_axil_rvalid;
  logic [31:0] s_axil_rdata;
  logic [1:0] s_axil_bresp, s_axil_rresp;

  logic m_axi_awvalid, m_axi_awready, m_axi_awid, m_axi_wvalid, m_axi_wready, m_axi_wlast;
  logic m_axi_bvalid, m_axi_bready, m_axi_bid, m_axi_arvalid, m_axi_arready, m_axi_arid;
  logic m_axi_rvalid, m_axi_rready, m_axi_rid, m_axi_rlast;
  logic [63:0] m_axi_awaddr, m_axi_araddr, m_axi_wdata, m_axi_rdata;
  logic [7:0] m_axi_awlen, m_axi_arlen, m_axi_wstrb;
  logic [2:0] m_axi_awsize, m_axi_arsize;
  logic [1:0] m_axi_awburst, m_axi_arburst, m_axi_bresp, m_axi_rresp;

  logic [23:0] address;
  logic [31:0] write_data, memory_data;
  logic memory_write, memory_read, memory_done, interrupt;

  sprat_serial_bridge #(.CyclesPerBit(CyclesPerBit), .MemoryBytes(MemoryBytes)) u_bridge (
    .*,
    .address_o(address), .write_data_o(write_data),
    .memory_write_o(memory_write), .memory_read_o(memory_read),
    .memory_done_i(memory_done), .memory_data_i(memory_data)
  );

  sprat_accelerator #(.Config(Config)) u_accelerator (
    .*,
    .interrupt_o(interrupt),
    .s_axil_awaddr(address[11:0]), .s_axil_araddr(address[11:0]),
    .s_axil_wdata(write_data), .s_axil_wstrb(4'hf), .s_axil_bready(1'b1), .s_axil_rready(1'b1)
  );

  sprat_packet_memory #(.Bytes(MemoryBytes)) u_memory (
    .*,
    .host_write_i(memory_write), .host_read_i(memory_read),
    .host_address_i(address[$clog2(MemoryBytes)-1:2]), .host_data_i(write_data),
    .host_done_o(memory_done), .host_data_o(memory_data)
  );

  // The bridge has checked the address bits that neither slave uses.
  logic unused_address;
  assign unused_address = ^address;

  always_ff @(posedge clk_i) interrupt_o <= interrupt;
endmodule
