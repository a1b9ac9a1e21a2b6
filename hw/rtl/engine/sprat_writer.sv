// Buffers each lane's output chunk, and writes chunks and completions to packet memory. A write is
// reported done only after its AXI write response.
module sprat_writer
  import sprat_layout_pkg::*;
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

  input  logic         store_i,
  input  lane_t        store_lane_i,
  input  word_index_t  store_word_i,
  input  logic [63:0]  store_data_i,

  input  logic         chunk_valid_i,
  input  transfer_t    chunk_i,
  input  logic         completion_valid_i,
  output logic         completion_ready_o,
  input  transfer_t    completion_transfer_i,
  input  ring_t        completion_ring_i,
  input  completion_t  completion_i,

  output logic         chunk_done_o,
  output logic         completion_done_o,
  output lane_t        done_lane_o,
  output ring_t        done_ring_o,
  output logic         done_failed_o,

  output logic         m_axi_awvalid,
  input  logic         m_axi_awready,
  output logic [63:0]  m_axi_awaddr,
  output logic [7:0]   m_axi_awlen,
  output logic         m_axi_wvalid,
  input  logic         m_axi_wready,
  output logic [63:0]  m_axi_wdata,
  output logic [7:0]   m_axi_wstrb,
  output logic         m_axi_wlast,
  input  logic         m_axi_bvalid,
  output logic         m_axi_bready,
  input  logic [1:0]   m_axi_bresp
);
  localparam int LaneBits = $clog2(Lanes);
  localparam int EntryBits = $bits(completion_t) - $bits(completion_i.reserved);

  typedef struct packed {
    logic                 is_completion;
    lane_t                lane;
    ring_t                ring;
    logic [2:0]           tail_bytes;
    logic [EntryBits-1:0] entry;
  } tag_t;

  typedef struct packed {
    word_index_t first;
    word_index_t last;
    logic        is_final;
    tag_t        tag;
  } burst_t;

  transfer_t chunk, selected;
  burst_t burst;
  logic chunk_valid, burst_valid, burst_done_q;

  sprat_fifo #(.Width($bits(transfer_t)), .Depth(Lanes)) u_chunks (
    .clk_i, .rst_ni, .in_valid_i(chunk_valid_i), .in_data_i(chunk_i), .out_valid_o(chunk_valid),
    .out_ready_i(completion_ready_o && !completion_valid_i), .out_data_o(chunk)
  );

  assign selected = completion_valid_i ? completion_transfer_i : chunk;

  sprat_axi_burst_splitter #(.Lanes(Lanes), .TagBits($bits(tag_t))) u_burst_splitter (
    .clk_i, .rst_ni, .base_i, .running_i, .idle_o, .burst_done_i(burst_done_q),
    .valid_i(completion_valid_i || chunk_valid), .ready_o(completion_ready_o),
    .address_i(selected.address), .bytes_i(selected.bytes),
    .tag_i({completion_valid_i, selected.lane, completion_ring_i, selected.bytes[2:0],
            EntryBits'(completion_i)}),
    .burst_valid_o(burst_valid), .burst_first_o(burst.first), .burst_last_o(burst.last),
    .burst_is_final_o(burst.is_final), .burst_tag_o(burst.tag),
    .axi_valid_o(m_axi_awvalid), .axi_ready_i(m_axi_awready), .axi_address_o(m_axi_awaddr),
    .axi_length_o(m_axi_awlen)
  );

  // Write data pipeline: address, RAM read, AXI beat. The three stages stall together.

  burst_t next, current_q;
  logic next_valid, current_valid_q, advance, load_next, read_q, read_last_q, read_is_completion_q;
  logic [7:0] read_strobes_q;
  logic [EntryBits-1:0] read_entry_q;
  logic [63:0] chunk_word;

  assign advance = !m_axi_wvalid || m_axi_wready;
  assign load_next = !current_valid_q || (advance && current_q.first == current_q.last);

  sprat_fifo #(.Width($bits(burst_t)), .Depth(2 * Lanes)) u_pending_bursts (
    .clk_i, .rst_ni, .in_valid_i(burst_valid), .in_data_i(burst),
    .out_valid_o(next_valid), .out_ready_i(load_next), .out_data_o(next)
  );
  sprat_ram #(.Width(64), .Depth(Lanes * ChunkBytes / 8)) u_output (
    .clk_i,
    .write_i(store_i), .write_address_i({LaneBits'(store_lane_i), store_word_i}),
    .write_data_i(swap_bytes(store_data_i)),
    .read_i(advance && current_valid_q),
    .read_address_i({LaneBits'(current_q.tag.lane), current_q.first}), .read_data_o(chunk_word)
  );

  always_ff @(posedge clk_i) begin
    if (load_next) {current_valid_q, current_q} <= {next_valid, next};
    else if (advance) current_q.first <= current_q.first + 1'b1;
    if (advance) {m_axi_wvalid, read_q} <= {read_q, current_valid_q};
    if (advance && current_valid_q) begin
      read_last_q <= current_q.first == current_q.last;
      read_strobes_q <= '1;
      if (current_q.first == current_q.last && current_q.is_final
          && current_q.tag.tail_bytes != 0) begin
        read_strobes_q <= ~(8'hff << current_q.tag.tail_bytes);
      end
      {read_is_completion_q, read_entry_q} <= {current_q.tag.is_completion, current_q.tag.entry};
    end
    if (advance && read_q) begin
      m_axi_wdata <= read_is_completion_q ? 64'(read_entry_q) : chunk_word;
      {m_axi_wstrb, m_axi_wlast} <= {read_strobes_q, read_last_q};
    end
    if (!rst_ni) {current_valid_q, read_q, m_axi_wvalid} <= '0;
  end

  // Responses.

  logic response_accepted, is_final, is_completion, started_q;
  lane_t lane;
  ring_t ring;

  sprat_fifo #(.Width(2 + $bits(lane_t) + $bits(ring_t)), .Depth(2 * Lanes)) u_outstanding (
    .clk_i, .rst_ni, .in_valid_i(burst_valid),
    .in_data_i({burst.is_final, burst.tag.is_completion, burst.tag.lane, burst.tag.ring}),
    .out_valid_o(m_axi_bready), .out_ready_i(m_axi_bvalid),
    .out_data_o({is_final, is_completion, lane, ring})
  );

  assign response_accepted = m_axi_bvalid && m_axi_bready;

  always_ff @(posedge clk_i) begin
    burst_done_q <= response_accepted;
    chunk_done_o <= response_accepted && is_final && !is_completion;
    completion_done_o <= response_accepted && is_completion;
    if (response_accepted) begin
      {done_lane_o, done_ring_o, started_q} <= {lane, ring, !is_final};
      done_failed_o <= m_axi_bresp != 0 || (started_q && done_failed_o);
    end
    if (!rst_ni) {burst_done_q, chunk_done_o, completion_done_o, started_q} <= '0;
  end

  logic unused;
  assign unused = ^{current_q.tag.ring, completion_i.reserved, store_lane_i};
endmodule
