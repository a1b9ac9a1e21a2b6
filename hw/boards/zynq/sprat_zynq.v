// The accelerator as a module for Vivado's block design, which takes no SystemVerilog at the top.
module sprat_zynq #(
  parameter integer Config      = 0,        // image index; 0 is compact
  parameter integer AddressBits = 32,       // 32 on Zynq-7000, 49 on Zynq UltraScale+
  parameter [3:0]   Cache       = 4'b0011,  // AxCACHE: normal memory, not cached
  parameter [2:0]   Protection  = 3'b000    // AxPROT: data, secure, unprivileged
) (
  (* X_INTERFACE_INFO = "xilinx.com:signal:clock:1.0 aclk CLK" *)
  (* X_INTERFACE_PARAMETER = "ASSOCIATED_BUSIF s_axil:m_axi, ASSOCIATED_RESET aresetn" *)
  input  wire                   aclk,
  (* X_INTERFACE_INFO = "xilinx.com:signal:reset:1.0 aresetn RST" *)
  (* X_INTERFACE_PARAMETER = "POLARITY ACTIVE_LOW" *)
  input  wire                   aresetn,
  (* X_INTERFACE_INFO = "xilinx.com:signal:interrupt:1.0 irq INTERRUPT" *)
  (* X_INTERFACE_PARAMETER = "SENSITIVITY LEVEL_HIGH" *)
  output wire                   irq,

  // Vivado finds the two buses by these names.
  input  wire                   s_axil_awvalid,
  output wire                   s_axil_awready,
  input  wire [11:0]            s_axil_awaddr,
  input  wire [2:0]             s_axil_awprot,
  input  wire                   s_axil_wvalid,
  output wire                   s_axil_wready,
  input  wire [31:0]            s_axil_wdata,
  input  wire [3:0]             s_axil_wstrb,
  output wire                   s_axil_bvalid,
  input  wire                   s_axil_bready,
  output wire [1:0]             s_axil_bresp,
  input  wire                   s_axil_arvalid,
  output wire                   s_axil_arready,
  input  wire [11:0]            s_axil_araddr,
  input  wire [2:0]             s_axil_arprot,
  output wire                   s_axil_rvalid,
  input  wire                   s_axil_rready,
  output wire [31:0]            s_axil_rdata,
  output wire [1:0]             s_axil_rresp,

  output wire                   m_axi_awvalid,
  input  wire                   m_axi_awready,
  output wire [0:0]             m_axi_awid,
  output wire [AddressBits-1:0] m_axi_awaddr,
  output wire [7:0]             m_axi_awlen,
  output wire [2:0]             m_axi_awsize,
  output wire [1:0]             m_axi_awburst,
  output wire                   m_axi_awlock,
  output wire [3:0]             m_axi_awcache,
  output wire [2:0]             m_axi_awprot,
  output wire [3:0]             m_axi_awqos,
  output wire                   m_axi_wvalid,
  input  wire                   m_axi_wready,
  output wire [63:0]            m_axi_wdata,
  output wire [7:0]             m_axi_wstrb,
  output wire                   m_axi_wlast,
  input  wire                   m_axi_bvalid,
  output wire                   m_axi_bready,
  input  wire [0:0]             m_axi_bid,
  input  wire [1:0]             m_axi_bresp,
  output wire                   m_axi_arvalid,
  input  wire                   m_axi_arready,
  output wire [0:0]             m_axi_arid,
  output wire [AddressBits-1:0] m_axi_araddr,
  output wire [7:0]             m_axi_arlen,
  output wire [2:0]             m_axi_arsize,
  output wire [1:0]             m_axi_arburst,
  output wire                   m_axi_arlock,
  output wire [3:0]             m_axi_arcache,
  output wire [2:0]             m_axi_arprot,
  output wire [3:0]             m_axi_arqos,
  input  wire                   m_axi_rvalid,
  output wire                   m_axi_rready,
  input  wire [0:0]             m_axi_rid,
  input  wire [63:0]            m_axi_rdata,
  input  wire [1:0]             m_axi_rresp,
  input  wire                   m_axi_rlast
);
  wire [63:0] write_address, read_address;
  wire unused = ^{s_axil_awprot, s_axil_arprot, write_address, read_address};

  assign m_axi_awaddr = write_address[AddressBits-1:0];
  assign m_axi_araddr = read_address[AddressBits-1:0];
  assign {m_axi_awlock, m_axi_awcache, m_axi_awprot, m_axi_awqos} = {1'b0, Cache, Protection, 4'd0};
  assign {m_axi_arlock, m_axi_arcache, m_axi_arprot, m_axi_arqos} = {1'b0, Cache, Protection, 4'd0};

  sprat_accelerator #(.Config(Config)) u_accelerator (
    .clk_i(aclk), .rst_ni(aresetn), .interrupt_o(irq),
    .s_axil_awvalid(s_axil_awvalid), .s_axil_awready(s_axil_awready), .s_axil_awaddr(s_axil_awaddr),
    .s_axil_wvalid(s_axil_wvalid), .s_axil_wready(s_axil_wready), .s_axil_wdata(s_axil_wdata),
    .s_axil_wstrb(s_axil_wstrb),
    .s_axil_bvalid(s_axil_bvalid), .s_axil_bready(s_axil_bready), .s_axil_bresp(s_axil_bresp),
    .s_axil_arvalid(s_axil_arvalid), .s_axil_arready(s_axil_arready), .s_axil_araddr(s_axil_araddr),
    .s_axil_rvalid(s_axil_rvalid), .s_axil_rready(s_axil_rready), .s_axil_rdata(s_axil_rdata),
    .s_axil_rresp(s_axil_rresp),
    .m_axi_awvalid(m_axi_awvalid), .m_axi_awready(m_axi_awready), .m_axi_awid(m_axi_awid),
    .m_axi_awaddr(write_address), .m_axi_awlen(m_axi_awlen), .m_axi_awsize(m_axi_awsize),
    .m_axi_awburst(m_axi_awburst),
    .m_axi_wvalid(m_axi_wvalid), .m_axi_wready(m_axi_wready), .m_axi_wdata(m_axi_wdata),
    .m_axi_wstrb(m_axi_wstrb), .m_axi_wlast(m_axi_wlast),
    .m_axi_bvalid(m_axi_bvalid), .m_axi_bready(m_axi_bready), .m_axi_bid(m_axi_bid),
    .m_axi_bresp(m_axi_bresp),
    .m_axi_arvalid(m_axi_arvalid), .m_axi_arready(m_axi_arready), .m_axi_arid(m_axi_arid),
    .m_axi_araddr(read_address), .m_axi_arlen(m_axi_arlen), .m_axi_arsize(m_axi_arsize),
    .m_axi_arburst(m_axi_arburst),
    .m_axi_rvalid(m_axi_rvalid), .m_axi_rready(m_axi_rready), .m_axi_rid(m_axi_rid),
    .m_axi_rdata(m_axi_rdata), .m_axi_rresp(m_axi_rresp), .m_axi_rlast(m_axi_rlast)
  );
endmodule
