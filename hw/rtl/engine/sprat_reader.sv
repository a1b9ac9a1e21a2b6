// Reads descriptors, chunks and key records from packet memory. Any number of reads may be
// outstanding, which hides the memory latency. Words are output in order, without backpressure.
module sprat_reader
  import sprat_pkg::*;
  import sprat_engine_pkg::*;
#(
  parameter int Lanes = 16
) (
  input  logic         clk_i,
  input  logic         rst_ni,
  input  logic [51:12] base_i,
  input  logic         running_i,
  output logic         idle_o,

  input  logic         descriptor_valid_i,
  output logic         descriptor_ready_o,
  input  transfer_t    descriptor_i,
  input  logic         key_valid_i,
  output logic         key_ready_o,
  input  transfer_t    key_i,
  input  logic         chunk_valid_i,
  input  transfer_t    chunk_i,

  output logic         word_valid_o,
  output read_word_t   word_o,

  output logic         m_axi_arvalid,
  input  logic         m_axi_arready,
  output logic [63:0]  m_axi_araddr,
  output logic [7:0]   m_axi_arlen,
  input  logic         m_axi_rvalid,
  output logic         m_axi_rready,
  input  logic [63:0]  m_axi_rdata,
  input  logic [1:0]   m_axi_rresp,
  input  logic         m_axi_rlast
);
  typedef struct packed {
    read_kind_e kind;
    lane_t      lane;
  } tag_t;

  transfer_t chunk, selected;
  read_kind_e kind;
  tag_t burst_tag, tag;
  logic chunk_valid, ready, burst_valid, burst_is_final, is_final, beat, burst_done_q, started_q;

  sprat_fifo #(.Width($bits(transfer_t)), .Depth(Lanes)) u_chunks (
    .clk_i, .rst_ni, .in_valid_i(chunk_valid_i), .in_data_i(chunk_i),
    .out_valid_o(chunk_valid), .out_ready_i(ready && kind == ReadChunk), .out_data_o(chunk)
  );

  assign kind = key_valid_i ? ReadKey : descriptor_valid_i ? ReadDescriptor : ReadChunk;
  assign selected = key_valid_i ? key_i : descriptor_valid_i ? descriptor_i : chunk;
  assign key_ready_o = ready;
  assign descriptor_ready_o = ready && !key_valid_i;

  sprat_axi_burst_splitter #(.Lanes(Lanes), .TagBits($bits(tag_t))) u_burst_splitter (
    .clk_i, .rst_ni, .base_i, .running_i, .idle_o, .burst_done_i(burst_done_q),
    .valid_i(key_valid_i || descriptor_valid_i || chunk_valid), .ready_o(ready),
    .address_i(selected.address), .bytes_i(selected.bytes), .tag_i({kind, selected.lane}),
    .burst_valid_o(burst_valid), .burst_first_o(), .burst_last_o(),
    .burst_is_final_o(burst_is_final), .burst_tag_o(burst_tag),
    .axi_valid_o(m_axi_arvalid), .axi_ready_i(m_axi_arready), .axi_address_o(m_axi_araddr),
    .axi_length_o(m_axi_arlen)
  );
  sprat_fifo #(.Width($bits(tag_t) + 1), .Depth(2 * Lanes)) u_outstanding (
    .clk_i, .rst_ni, .in_valid_i(burst_valid), .in_data_i({burst_tag, burst_is_final}),
    .out_valid_o(m_axi_rready), .out_ready_i(m_axi_rvalid && m_axi_rlast),
    .out_data_o({tag, is_final})
  );

  assign beat = m_axi_rvalid && m_axi_rready;

  always_ff @(posedge clk_i) begin
    word_valid_o <= beat;
    burst_done_q <= beat && m_axi_rlast;
    // Zero between words, so that the last word of a key does not remain in this register.
    word_o.data <= beat ? m_axi_rdata : '0;
    if (beat) begin
      {word_o.kind, word_o.lane} <= tag;
      word_o.index <= started_q ? word_o.index + 1'b1 : '0;
      word_o.last <= m_axi_rlast && is_final;
      word_o.failed <= m_axi_rresp != 0 || (started_q && word_o.failed);
      started_q <= !(m_axi_rlast && is_final);
    end
    if (!rst_ni) {word_valid_o, burst_done_q, started_q} <= '0;
  end
endmodule
