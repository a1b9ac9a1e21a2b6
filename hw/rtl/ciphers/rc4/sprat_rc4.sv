// RC4, with the ports of sprat_cipher_core. A block is XORed with the next 8 bytes of its slot's
// keystream.
//
// A byte takes three reads of one RAM, and nine cycles, so three slots are interleaved and the core
// outputs a byte every third cycle. A block waits while another block of its slot is in flight, so
// no keystream is used twice.
module sprat_rc4
  import sprat_pkg::*;
  import sprat_loop_pkg::*;
#(
  parameter int Rounds = 1
) (
  input  logic         clk_i,
  input  logic         rst_ni,

  input  logic         key_start_i,
  input  logic         key_erase_i,
  input  slot_t        key_slot_i,
  input  logic [5:0]   key_bytes_i,
  input  logic [255:0] key_i,
  output logic         key_done_o,

  input  logic         in_valid_i,
  output logic         in_ready_o,
  input  lane_t        in_lane_i,
  input  slot_t        in_slot_i,
  input  logic         in_decrypt_i,
  input  logic [63:0]  in_block_i,

  output logic         out_valid_o,
  output lane_t        out_lane_o,
  output logic [63:0]  out_block_o
);
  localparam int IterationCycles = 9;
  localparam int LoopOutCycle = LoopInCycle + IterationCycles - 1;

  typedef struct packed {logic [7:0] i, j;} indices_t;
  typedef struct packed {
    indices_t        indices;
    logic [7:0][7:0] block;  // rotates by one byte per iteration
  } stream_t;

  if (Rounds != 1) begin : g_bad_rounds
    $error("Rounds must be 1");
  end

  logic key_busy, set_indices, filling, chunk_valid, chunk_done_q;
  logic [7:0] index, value;
  logic [63:0] chunk;

  sprat_rc4_schedule u_schedule (
    .*, .key_busy_o(key_busy), .set_indices_o(set_indices), .filling_o(filling), .index_o(index),
    .value_o(value), .chunk_valid_o(chunk_valid), .chunk_o(chunk), .chunk_done_i(chunk_done_q)
  );

  // A block is buffered until its time slot on the RAM.

  logic pending_q, issue_q, ready, accept, exit_valid, loop_done;
  logic [2:0] time_slot_q;
  logic [LoopOutCycle:0] valid;
  metadata_t [LoopOutCycle:0] metadata;
  lane_t lane_q, loop_done_lane;
  slot_t slot_q;
  logic [63:0] block_q;
  stream_t input_block, prepared_q, loop_in, loop_out;
  indices_t indices;

  function automatic logic is_slot_in_flight();
    is_slot_in_flight = 1'b0;
    for (int n = 1; n <= LoopOutCycle; n += 3)
      is_slot_in_flight |= valid[n] && metadata[n].slot == slot_q;
  endfunction

  assign in_ready_o = !pending_q;

  always_ff @(posedge clk_i) begin
    time_slot_q <= {time_slot_q[1:0], time_slot_q[2]};
    if (!pending_q && in_valid_i) {lane_q, slot_q, block_q} <= {in_lane_i, in_slot_i, in_block_i};
    if (chunk_valid) {slot_q, block_q} <= {key_slot_i, chunk};
    pending_q <= pending_q ? !(issue_q && ready) : in_valid_i || chunk_valid;
    issue_q <= time_slot_q[0] && pending_q && !is_slot_in_flight();
    if (accept) prepared_q <= '{indices: indices, block: input_block.block};
    if (!rst_ni) {pending_q, issue_q, time_slot_q} <= 1;
  end

  sprat_loop #(.Bits($bits(stream_t)), .Cycles(IterationCycles - 1), .Iterations(8)) u_loop (
    .clk_i, .rst_ni, .in_valid_i(issue_q), .in_ready_o(ready), .in_lane_i(lane_q),
    .in_slot_i(slot_q), .in_decrypt_i(1'b0), .in_block_i({16'b0, block_q}),
    .valid_o(valid), .metadata_o(metadata), .input_valid_o(accept), .input_block_o(input_block),
    .prepared_i(prepared_q), .loop_in_o(loop_in), .loop_out_i(loop_out), .exit_valid_o(exit_valid),
    .out_valid_o(loop_done), .out_lane_o(loop_done_lane)
  );
  sprat_pipelined_ram #(.Width($bits(indices_t)), .Depth(2 ** $bits(slot_t))) u_indices (
    .clk_i, .write_i(exit_valid || set_indices),
    .write_address_i(set_indices ? key_slot_i : metadata[LoopOutCycle].slot),
    .write_data_i(set_indices ? {index, 8'b0} : loop_out.indices),
    .read_i(valid[0]), .read_address_i(metadata[0].slot), .read_data_o(indices)
  );

  // One iteration. Bit n of `cycle` marks its cycle n. Each register holds a slot's value for three
  // cycles.

  logic [IterationCycles-1:0] cycle;
  logic read_q, write_q;
  logic [$bits(slot_t)+7:0] read_address_q, write_address_q;
  logic [7:0] write_data_q, lookup_data, s_i_q[2], sum_q;
  logic [7:0][7:0] rotating_q[3], exit_block_q;
  indices_t indices_q[3];
  logic [1:0] loop_done_q;

  assign cycle = valid[LoopOutCycle:LoopInCycle];
  assign loop_out = '{indices: indices_q[2], block: rotating_q[2]};

  sprat_pipelined_ram #(.Width(8), .Depth(2 ** $bits(read_address_q))) u_permutations (
    .clk_i, .write_i(write_q), .write_address_i(write_address_q), .write_data_i(write_data_q),
    .read_i(read_q), .read_address_i(read_address_q), .read_data_o(lookup_data)
  );

  always_ff @(posedge clk_i) begin
    read_q <= cycle[0] || cycle[4] || cycle[8];
    write_q <= cycle[6] || cycle[7] || filling;
    if (filling) {write_address_q, write_data_q} <= {key_slot_i, index, value};

    if (cycle[0]) begin
      read_address_q <= {metadata[LoopInCycle].slot, loop_in.indices.i + 8'd1};
      indices_q[0] <=
          '{i: loop_in.indices.i + 8'd1, j: loop_in.indices.j + (key_busy ? loop_in.block[7] : '0)};
      rotating_q[0] <= loop_in.block;
    end
    if (cycle[3])
      {s_i_q[0], indices_q[1]} <= {lookup_data, indices_q[0].i, indices_q[0].j + lookup_data};
    if (cycle[4]) read_address_q <= {metadata[LoopInCycle+4].slot, indices_q[1].j};
    if (cycle[5]) rotating_q[2] <= rotating_q[1];
    if (cycle[6]) begin
      {write_address_q, write_data_q} <= {metadata[LoopInCycle+6].slot, indices_q[1].j, s_i_q[0]};
      {s_i_q[1], indices_q[2]} <= {s_i_q[0], indices_q[1]};
    end
    if (cycle[7]) begin
      {write_address_q, write_data_q} <=
          {metadata[LoopInCycle+7].slot, indices_q[2].i, lookup_data};
      sum_q <= s_i_q[1] + lookup_data;
    end
    if (cycle[8]) read_address_q <= {metadata[LoopInCycle+8].slot, sum_q};

    // That read returns the keystream three cycles later: in the next iteration, or after the last.
    if (cycle[2]) begin
      rotating_q[1] <= {rotating_q[0][6:0], rotating_q[0][7]};
      if (!metadata[LoopInCycle+2].is_first) rotating_q[1][1] <= rotating_q[0][0] ^ lookup_data;
    end
    if (exit_valid) exit_block_q <= loop_out.block;
    if (loop_done_q[1])
      {out_lane_o, out_block_o} <=
          {loop_done_lane, exit_block_q[7:1], exit_block_q[0] ^ lookup_data};
    loop_done_q <= {loop_done_q[0], loop_done};
    {chunk_done_q, out_valid_o} <= {loop_done_q[1] && key_busy, loop_done_q[1] && !key_busy};
    if (!rst_ni) {loop_done_q, chunk_done_q, out_valid_o} <= '0;
  end

  logic unused;
  assign unused = ^{valid, metadata, input_block, in_decrypt_i, cycle};
endmodule
