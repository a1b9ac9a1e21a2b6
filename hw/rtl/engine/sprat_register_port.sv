// The AXI4-Lite slave in front of the register file: one read and one write at a time.
module sprat_register_port (
  input  logic        clk_i,
  input  logic        rst_ni,

  output logic        write_o,
  output logic [11:2] write_address_o,
  output logic [31:0] write_data_o,
  output logic        read_o,
  output logic [11:2] read_address_o,

  input  logic        s_axil_awvalid,
  output logic        s_axil_awready,
  input  logic [11:0] s_axil_awaddr,
  input  logic        s_axil_wvalid,
  output logic        s_axil_wready,
  input  logic [31:0] s_axil_wdata,
  input  logic [3:0]  s_axil_wstrb,
  output logic        s_axil_bvalid,
  input  logic        s_axil_bready,
  output logic [1:0]  s_axil_bresp,
  input  logic        s_axil_arvalid,
  output logic        s_axil_arready,
  input  logic [11:0] s_axil_araddr,
  output logic        s_axil_rvalid,
  input  logic        s_axil_rready,
  output logic [1:0]  s_axil_rresp
);
  localparam logic [1:0] Okay = 2'b00;
  localparam logic [1:0] SlaveError = 2'b10;

  logic accept_write;

  assign accept_write = s_axil_awvalid && s_axil_wvalid && !s_axil_awready && !s_axil_bvalid;
  assign s_axil_wready = s_axil_awready;
  assign s_axil_arready = read_o;
  assign s_axil_rresp = Okay;

  always_ff @(posedge clk_i) begin
    s_axil_awready <= accept_write;
    write_o <= accept_write && s_axil_wstrb == '1;
    if (accept_write) begin
      {write_address_o, write_data_o} <= {s_axil_awaddr[11:2], s_axil_wdata};
      s_axil_bresp <= s_axil_wstrb == '1 ? Okay : SlaveError;
    end
    s_axil_bvalid <= s_axil_awready || (s_axil_bvalid && !s_axil_bready);

    read_o <= s_axil_arvalid && !read_o && !s_axil_rvalid;
    read_address_o <= s_axil_araddr[11:2];
    s_axil_rvalid <= read_o || (s_axil_rvalid && !s_axil_rready);

    if (!rst_ni) {s_axil_awready, write_o, s_axil_bvalid, read_o, s_axil_rvalid} <= '0;
  end

  logic unused;
  assign unused = ^{s_axil_awaddr[1:0], s_axil_araddr[1:0]};
endmodule
