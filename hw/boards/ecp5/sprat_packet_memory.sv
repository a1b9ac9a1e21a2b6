// On-chip packet memory at bus address 0: an AXI4 slave, and a port for the host.
//
// Accepts INCR bursts of aligned 64-bit words. Any other burst, or one outside the memory, returns
// SLVERR and writes nothing. Only a burst's first address is checked, since AXI forbids crossing a
// 4 KiB boundary. Host requests are served between bursts.
module sprat_packet_memory #(
  parameter  int Bytes = 32768,  // a power of two, from 4 KiB to 16 MiB
  localparam int Bits  = $clog2(Bytes)
) (
  input  logic            clk_i,
  input  logic            rst_ni,

  // A request is a one-cycle pulse. Its address and data must be stable until `host_done_o`.
  input  logic            host_write_i,
  input  logic            host_read_i,
  input  logic [Bits-1:2] host_address_i,
  input  logic [31:0]     host_data_i,
  output logic            host_done_o,
  output logic [31:0]     host_data_o,

  // Named after the accelerator's ports.
  input  logic            m_axi_awvalid,
  output logic            m_axi_awready,
  input  logic            m_axi_awid,
  input  logic [63:0]     m_axi_awaddr,
  input  logic [7:0]      m_axi_awlen,
  input  logic [2:0]      m_axi_awsize,
  input  logic [1:0]      m_axi_awburst,
  input  logic            m_axi_wvalid,
  output logic            m_axi_wready,
  input  logic [63:0]     m_axi_wdata,
  input  logic [7:0]      m_axi_wstrb,
  input  logic            m_axi_wlast,
  output logic            m_axi_bvalid,
  input  logic            m_axi_bready,
  output logic            m_axi_bid,
  output logic [1:0]      m_axi_bresp,
  input  logic            m_axi_arvalid,
  output logic            m_axi_arready,
  input  logic            m_axi_arid,
  input  logic [63:0]     m_axi_araddr,
  input  logic [7:0]      m_axi_arlen,
  input  logic [2:0]      m_axi_arsize,
  input  logic [1:0]      m_axi_arburst,
  output logic            m_axi_rvalid,
  input  logic            m_axi_rready,
  output logic            m_axi_rid,
  output logic [63:0]     m_axi_rdata,
  output logic [1:0]      m_axi_rresp,
  output logic            m_axi_rlast
);
  localparam logic [2:0] SizeOfWord = 3'd3;
  localparam logic [1:0] Incrementing = 2'd1;

  typedef logic [Bits-1:3] word_address_t;

  // The metadata that is pipelined with a read during the RAM's latency.
  typedef struct packed {
    logic for_bus;
    logic for_host;
    logic id;
    logic rejected;
    logic last;
  } read_t;

  function automatic logic is_invalid_burst(logic [63:0] address, logic [2:0] size,
                                            logic [1:0] burst);
    return (address & ~(64'(Bytes) - 64'd8)) != '0 || size != SizeOfWord || burst != Incrementing;
  endfunction

  word_address_t write_next_q, write_index_q, read_next_q, read_index_q;
  logic [63:0] write_data_q, word;
  logic [7:0] write_bytes_q, remaining_beats_q;
  logic write_rejected_q, read_rejected_q, read_id_q, last_q, issue, beat_accepted_q;
  logic response_rejected;
  logic host_writing_q, host_reading_q;
  logic [3:0] outstanding_q;  // limited to 8 reads, so that the FIFO cannot overflow
  read_t [2:0] reads_q;

  // `m_axi_wlast` makes the burst length redundant.
  logic unused_length;
  assign unused_length = ^m_axi_awlen;

  assign m_axi_bresp = {write_rejected_q, 1'b0};
  assign m_axi_rresp = {response_rejected, 1'b0};
  assign issue       = !m_axi_arready && !outstanding_q[3];

  always_ff @(posedge clk_i) begin
    if (m_axi_awready) begin
      write_next_q <= m_axi_awaddr[Bits-1:3];
      write_rejected_q <= is_invalid_burst(m_axi_awaddr, m_axi_awsize, m_axi_awburst);
      m_axi_bid <= m_axi_awid;
      if (m_axi_awvalid) {m_axi_awready, m_axi_wready} <= 2'b01;
    end else if (m_axi_wready && m_axi_wvalid) begin
      write_next_q <= write_next_q + 1'b1;
      if (m_axi_wlast) {m_axi_wready, m_axi_bvalid} <= 2'b01;
    end
    if (m_axi_bvalid && m_axi_bready) {m_axi_bvalid, m_axi_awready} <= 2'b01;

    if (m_axi_wready) begin
      write_index_q <= write_next_q;
      write_data_q <= m_axi_wdata;
      write_bytes_q <= m_axi_wvalid && !write_rejected_q ? m_axi_wstrb : '0;
    end else begin
      write_index_q <= host_address_i[Bits-1:3];
      write_data_q <= {2{host_data_i}};
      write_bytes_q <= !host_writing_q ? '0 : host_address_i[2] ? 8'hf0 : 8'h0f;
    end
    if (!rst_ni) {m_axi_awready, m_axi_wready, m_axi_bvalid} <= 3'b100;
  end

  always_ff @(posedge clk_i) begin
    if (m_axi_arready) begin
      read_next_q <= m_axi_araddr[Bits-1:3];
      read_rejected_q <= is_invalid_burst(m_axi_araddr, m_axi_arsize, m_axi_arburst);
      read_id_q <= m_axi_arid;
      remaining_beats_q <= m_axi_arlen;
      last_q <= m_axi_arlen == '0;
      m_axi_arready <= !m_axi_arvalid;
    end else if (issue) begin
      read_next_q <= read_next_q + 1'b1;
      remaining_beats_q <= remaining_beats_q - 1'b1;
      last_q <= remaining_beats_q == 8'd1;
      m_axi_arready <= last_q;
    end

    beat_accepted_q <= m_axi_rvalid && m_axi_rready;
    outstanding_q <= outstanding_q + 4'(reads_q[0].for_bus) - 4'(beat_accepted_q);
    read_index_q <= m_axi_arready ? host_address_i[Bits-1:3] : read_next_q;
    reads_q[2:1] <= reads_q[1:0];
    reads_q[0] <= '{
        for_bus: issue,
        for_host: m_axi_arready && host_reading_q,
        id: read_id_q,
        rejected: read_rejected_q,
        last: last_q
    };
    if (!rst_ni) begin
      m_axi_arready <= 1'b1;
      {reads_q, beat_accepted_q, outstanding_q} <= '0;
    end
  end

  always_ff @(posedge clk_i) begin
    host_writing_q <= host_write_i || (host_writing_q && m_axi_wready);
    host_reading_q <= host_read_i || (host_reading_q && !m_axi_arready);
    host_done_o <= (host_writing_q && !m_axi_wready) || reads_q[2].for_host;
    host_data_o <= host_address_i[2] ? word[63:32] : word[31:0];
    if (!rst_ni) {host_writing_q, host_reading_q, host_done_o} <= '0;
  end

  for (genvar n = 0; n < 8; n++) begin : g_byte
    sprat_pipelined_ram #(.Width(8), .Depth(Bytes / 8)) u_ram (
      .clk_i,
      .write_i(write_bytes_q[n]), .write_address_i(write_index_q),
      .write_data_i(write_data_q[8*n+:8]), .read_i(1'b1), .read_address_i(read_index_q),
      .read_data_o(word[8*n+:8])
    );
  end

  sprat_fifo #(.Width(67), .Depth(16)) u_responses (
    .clk_i, .rst_ni,
    .in_valid_i(reads_q[2].for_bus),
    .in_data_i({reads_q[2].id, reads_q[2].rejected, reads_q[2].last, word}),
    .out_valid_o(m_axi_rvalid), .out_ready_i(m_axi_rready),
    .out_data_o({m_axi_rid, response_rejected, m_axi_rlast, m_axi_rdata})
  );
endmodule
