// The submission and completion rings. Allocates a free lane to each new descriptor, serving the
// rings round-robin, and allocates an entry in its completion ring to each finished job.
module sprat_rings
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
  import sprat_engine_pkg::*;
#(
  parameter int Lanes = 16
) (
  input  logic                               clk_i,
  input  logic                               rst_ni,
  input  logic                               running_i,
  input  logic [3:0]                         order_i,
  input  ring_settings_t [Rings-1:0]         settings_i,
  output ring_status_registers_t [Rings-1:0] ring_status_o,
  output logic                               interrupt_o,
  output logic                               busy_o,

  output logic                               fetch_valid_o,
  input  logic                               fetch_ready_i,
  output transfer_t                          fetch_o,
  // Descriptors arrive in the order of their fetches. This is the index of the next to arrive.
  output logic [15:0]                        fetch_index_o,
  input  logic                               fetch_done_i,

  input  logic                               job_status_valid_i,
  input  job_status_t                        job_status_i,

  output logic                               completion_valid_o,
  input  logic                               completion_ready_i,
  output transfer_t                          completion_transfer_o,
  output ring_t                              completion_ring_o,
  output completion_t                        completion_o,

  input  logic                               written_i,
  input  lane_t                              written_lane_i,
  input  ring_t                              written_ring_i
);
  localparam int LaneBits = $clog2(Lanes);
  localparam int EntryIndexBits =
      MaxRingOrder + $clog2(Rings * DescriptorBytes / CompletionBytes) + 1;

  typedef logic [15:0] count_t;
  typedef logic [EntryIndexBits-1:0] entry_index_t;

  // Rings of one kind are contiguous, so an entry's index is its ring's base plus its offset.
  entry_index_t first_descriptor_q[Rings], first_completion_q[Rings];
  count_t index_mask_q;

  always_ff @(posedge clk_i) begin
    if (!running_i) begin
      index_mask_q <= ~(16'hffff << order_i);
      for (int n = 0; n < Rings; n++) begin
        first_descriptor_q[n] <= entry_index_t'(n) << order_i;
        first_completion_q[n] <=
            entry_index_t'(Rings * DescriptorBytes / CompletionBytes + n) << order_i;
      end
    end
  end

  function automatic word_address_t get_entry_index(entry_index_t first, count_t count);
    return word_address_t'(first) | word_address_t'({count & index_mask_q});
  endfunction

  // Submissions.

  count_t fetched_q[Rings], index_q;
  logic [Rings-1:0] pending_q;
  ring_t round_robin_q, ring_q;
  logic [LaneBits:0] next_unused_lane_q, in_use_q;
  logic free_lane_valid, has_unused_lane, grant, granted_q;
  lane_t free_lane;

  assign has_unused_lane = !next_unused_lane_q[LaneBits];
  assign grant = running_i && pending_q[round_robin_q] && (has_unused_lane || free_lane_valid) &&
                 !granted_q && !fetch_valid_o;
  assign busy_o = in_use_q != 0;

  sprat_fifo #(.Width($bits(lane_t)), .Depth(Lanes)) u_free_lanes (
    .clk_i, .rst_ni, .in_valid_i(written_i), .in_data_i(written_lane_i),
    .out_valid_o(free_lane_valid), .out_ready_i(granted_q && !has_unused_lane),
    .out_data_o(free_lane)
  );
  sprat_fifo #(.Width($bits(count_t)), .Depth(Lanes)) u_fetch_indices (
    .clk_i, .rst_ni, .in_valid_i(granted_q), .in_data_i(index_q),
    .out_valid_o(), .out_ready_i(fetch_done_i), .out_data_o(fetch_index_o)
  );

  always_ff @(posedge clk_i) begin
    for (int n = 0; n < Rings; n++) pending_q[n] <= fetched_q[n] != settings_i[n].submitted;
    if (grant || !pending_q[round_robin_q]) round_robin_q <= round_robin_q + 1'b1;
    granted_q <= grant;
    if (grant) {ring_q, index_q} <= {round_robin_q, fetched_q[round_robin_q]};
    if (fetch_ready_i) fetch_valid_o <= 1'b0;
    if (granted_q) begin
      fetched_q[ring_q] <= index_q + 1'b1;
      next_unused_lane_q <= next_unused_lane_q + (LaneBits + 1)'(has_unused_lane);
      fetch_valid_o <= 1'b1;
      fetch_o <= '{
        lane: has_unused_lane ? lane_t'(next_unused_lane_q[LaneBits-1:0]) : free_lane,
        address:
            get_entry_index(first_descriptor_q[ring_q], index_q) << $clog2(DescriptorBytes / 8),
        bytes: chunk_length_t'(DescriptorBytes)
      };
    end
    if (granted_q != written_i) in_use_q <= granted_q ? in_use_q + 1'b1 : in_use_q - 1'b1;
    if (!rst_ni) begin
      fetched_q <= '{default: '0};
      {pending_q, round_robin_q, granted_q, fetch_valid_o, next_unused_lane_q, in_use_q} <= '0;
    end
  end

  // Completions.

  typedef enum logic [2:0] {Idle, LookupWait, LookupDone, Allocate, Output} phase_e;

  phase_e phase_q;
  job_status_t job_status;
  logic job_status_valid, lookup_request;
  count_t allocated_q[Rings], position_q, index;
  logic [Rings-1:0] interrupt_pending_q;

  assign lookup_request = phase_q == Idle && job_status_valid;
  assign completion_valid_o = phase_q == Output;

  sprat_fifo #(.Width($bits(job_status_t)), .Depth(Lanes)) u_finished (
    .clk_i, .rst_ni, .in_valid_i(job_status_valid_i), .in_data_i(job_status_i),
    .out_valid_o(job_status_valid), .out_ready_i(phase_q == Allocate), .out_data_o(job_status)
  );
  sprat_pipelined_ram #(.Width($bits(ring_t) + $bits(count_t)), .Depth(Lanes)) u_job_sources (
    .clk_i,
    .write_i(fetch_valid_o), .write_address_i(LaneBits'(fetch_o.lane)),
    .write_data_i({ring_q, index_q}),
    .read_i(lookup_request), .read_address_i(LaneBits'(job_status.lane)),
    .read_data_o({completion_ring_o, index})
  );

  always_ff @(posedge clk_i) begin
    unique case (phase_q)
      Idle: if (lookup_request) phase_q <= LookupWait;
      LookupWait: phase_q <= LookupDone;
      LookupDone: begin
        position_q <= allocated_q[completion_ring_o];
        phase_q <= Allocate;
      end
      Allocate: begin
        allocated_q[completion_ring_o] <= position_q + 1'b1;
        completion_o <= '{index: index, status: 8'(job_status.status), phase: !position_q[order_i],
                          reserved: '0};
        completion_transfer_o <= '{
          lane: job_status.lane,
          address: get_entry_index(first_completion_q[completion_ring_o], position_q),
          bytes: chunk_length_t'(CompletionBytes)
        };
        phase_q <= Output;
      end
      default: if (completion_ready_i) phase_q <= Idle;
    endcase

    for (int n = 0; n < Rings; n++) begin
      if (written_i && written_ring_i == ring_t'(n)) begin
        ring_status_o[n].completed <= ring_status_o[n].completed + 1'b1;
      end
      interrupt_pending_q[n] <= settings_i[n].interrupt_enable &&
                                ring_status_o[n].completed != settings_i[n].acknowledged;
    end
    interrupt_o <= running_i && interrupt_pending_q != '0;

    if (!rst_ni) begin
      phase_q <= Idle;
      allocated_q <= '{default: '0};
      {ring_status_o, interrupt_o} <= '0;
    end
  end
endmodule
