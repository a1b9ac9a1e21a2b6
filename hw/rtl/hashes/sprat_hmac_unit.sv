// HMAC over any hash core, for interleaved messages.
//
// Each lane has a 128-byte ring, which stores byte n of its message at offset n mod 128. MacBlock
// must follow a write that completes a 64-byte block, in the same cycle or later. Up to 8 more
// bytes may be written before that command's `done`. A lane has at most one command in flight, so a
// command is always accepted. MacLoadKey, MacErase and MacFlush must run exclusively.
//
// A command expands to one to three sequential jobs, and a job is one compression:
//
//   queue -> padder -> core -> feed-forward -> the lane's chain, a key slot, or the digest
//     ^---------------------------'
module sprat_hmac_unit
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
  import sprat_hash_pkg::*;
#(
  parameter int Config = ConfigCompact
) (
  input  logic        clk_i,
  input  logic        rst_ni,

  input  logic [1:0]  write_halves_i,  // bit 1 writes the first 4 bytes, bit 0 the last 4
  input  lane_t       write_lane_i,
  input  logic [3:0]  write_word_i,
  input  logic [63:0] write_data_i,

  input  logic        command_valid_i,
  input  mac_op_e     command_op_i,
  input  lane_t       command_lane_i,
  input  hash_e       command_hash_i,
  input  slot_t       command_slot_i,
  input  length_t     command_length_i,  // cumulative message length, in bytes

  // MacFinish outputs its digest one word at a time, no later than its `done`.
  output logic        digest_valid_o,
  output lane_t       digest_lane_o,
  output logic [2:0]  digest_index_o,
  output logic [31:0] digest_word_o,

  output logic        done_valid_o,
  output lane_t       done_lane_o
);
  localparam int Lanes = get_lane_count(Config);
  localparam int LaneBits = $clog2(Lanes);
  localparam logic [15:0] PresentCores = get_hash_mask(Config);

  if (Lanes < 16) begin : g_too_few_lanes
    $error("Lanes must be at least 16: a flush sends one block per lane, and a core needs 16");
  end

  // Inputs.

  logic [1:0] write_halves_q;
  logic [LaneBits+3:0] write_address_q;
  logic [63:0] write_data_q;
  logic command_valid_q;
  mac_op_e op_q;
  lane_t lane_q;
  hash_e hash_q;
  slot_t slot_q;
  length_t length_q;

  always_ff @(posedge clk_i) begin
    write_halves_q <= write_halves_i;
    write_address_q <= {write_lane_i[LaneBits-1:0], write_word_i};
    write_data_q <= write_data_i;
    command_valid_q <= command_valid_i && rst_ni;
    op_q <= command_op_i;
    hash_q <= command_hash_i;
    {lane_q, slot_q, length_q} <= {command_lane_i, command_slot_i, command_length_i};
  end

  // Jobs: the first job of a command, and the continuation job that follows a result.

  logic sum_valid, block_done, new_valid_q, continuation_valid_q, pending, start;
  hash_result_t sum;
  hash_job_t new_job_q, continuation_job_q, pending_job;
  hash_traits_t traits[HashCount];
  logic last_core, flushed, zero_slot, zero_ring, flush_lane, erased;
  slot_t erase_slot;
  lane_t erase_lane, erased_lane;
  logic [3:0] erase_word;

  assign block_done = sum_valid && sum.last;
  assign last_core  = find_next_hash(PresentCores, sum.job.hash) == HashNone;
  assign flushed    = block_done && sum.job.pass == PassFlush && last_core;

  always_ff @(posedge clk_i) begin
    new_valid_q <= flush_lane || (command_valid_q && op_q inside {MacBlock, MacFinish, MacLoadKey});
    if (command_valid_q) begin
      new_job_q <= '{
        pass: op_q == MacBlock ? PassBody : op_q == MacFinish ? PassTail : PassInnerKey,
        lane: lane_q, hash: hash_q, slot: slot_q, length: length_q
      };
    end
    if (flush_lane) begin
      new_job_q.pass <= PassFlush;
      new_job_q.lane <= erase_lane;
      new_job_q.hash <= find_next_hash(PresentCores, HashNone);
    end

    continuation_valid_q <= 1'b0;
    if (block_done) begin
      continuation_valid_q <= 1'b1;
      continuation_job_q <= sum.job;
      unique case (sum.job.pass)
        PassTail: continuation_job_q.pass <=
            is_length_in_tail_block(sum.job.length[5:0]) ? PassOuter : PassLength;
        PassLength: continuation_job_q.pass <= PassOuter;
        PassInnerKey: continuation_job_q.pass <= PassOuterKey;
        PassFlush: begin
          continuation_valid_q <= !last_core;
          continuation_job_q.hash <= find_next_hash(PresentCores, sum.job.hash);
        end
        default: continuation_valid_q <= 1'b0;
      endcase
    end

    if (!rst_ni) {new_valid_q, continuation_valid_q} <= '0;
  end

  sprat_hmac_queue #(.LaneBits(LaneBits)) u_queue (
    .clk_i, .rst_ni,
    .new_valid_i(new_valid_q), .new_job_i(new_job_q),
    .continuation_valid_i(continuation_valid_q), .continuation_job_i(continuation_job_q),
    .out_valid_o(pending), .out_pop_i(start), .out_job_o(pending_job)
  );

  sprat_hmac_issue u_issue (
    .clk_i, .rst_ni, .traits_i(traits), .pending_i(pending), .hash_i(pending_job.hash),
    .start_o(start)
  );

  sprat_hmac_eraser #(.Lanes(Lanes)) u_eraser (
    .clk_i, .rst_ni,
    .command_valid_i(command_valid_q), .command_op_i(op_q), .command_lane_i(lane_q),
    .command_slot_i(slot_q),
    .key_loaded_i(block_done && sum.job.pass == PassOuterKey),
    .flushed_i(flushed), .flushed_lane_i(sum.job.lane),
    .zero_slot_o(zero_slot), .zero_ring_o(zero_ring), .flush_lane_o(flush_lane),
    .slot_o(erase_slot), .lane_o(erase_lane), .word_o(erase_word),
    .done_o(erased), .done_lane_o(erased_lane)
  );

  // Compression.

  logic read;
  logic [3:0] ring_word, key_word, padded_index;
  logic [2:0] chain_word;
  logic [63:0] ring;
  hash_word_t key, chain, padded_message, padded_state;
  hash_job_t padded_job;
  logic [HashCount-1:0] padded_valid;
  logic result_valid[HashCount];
  hash_result_t result[HashCount];

  sprat_hmac_padder u_padder (
    .clk_i, .rst_ni, .traits_i(traits), .start_i(start), .job_i(pending_job),
    .read_o(read), .ring_word_o(ring_word), .key_word_o(key_word), .chain_word_o(chain_word),
    .ring_i(ring), .key_i(key), .chain_i(chain),
    .job_o(padded_job), .valid_o(padded_valid), .index_o(padded_index), .message_o(padded_message),
    .state_o(padded_state)
  );

  for (genvar core = 0; core < HashCount; core++) begin : g_core
    if (PresentCores[core]) begin : g_present
      sprat_hash_core #(
        .Hash(hash_e'(core)), .Rounds(get_hash_rounds(Config, hash_e'(core)))
      ) u_core (
        .clk_i, .rst_ni, .traits_o(traits[core]),
        .in_valid_i(padded_valid[core]), .in_index_i(padded_index), .in_job_i(padded_job),
        .in_message_i(padded_message), .in_state_i(padded_state),
        .out_valid_o(result_valid[core]), .out_result_o(result[core])
      );
    end else begin : g_absent
      assign traits[core] = '0;
      assign result_valid[core] = 1'b0;
      assign result[core] = '0;
    end
  end

  sprat_hmac_feed_forward #(.PresentCores(PresentCores), .LaneBits(LaneBits)) u_feed_forward (
    .clk_i, .rst_ni,
    .start_write_i(padded_valid != '0 && !padded_index[3]),
    .start_address_i({padded_job.lane[LaneBits-1:0], padded_index[2:0]}),
    .start_word_i(padded_state), .in_valid_i(result_valid), .in_result_i(result),
    .out_valid_o(sum_valid), .out_result_o(sum)
  );

  // Storage. A lane's chain holds its chaining value between blocks, and then its inner digest.

  logic is_key_pass;

  assign is_key_pass = sum.job.pass inside {PassInnerKey, PassOuterKey};

  sprat_hmac_rings #(.LaneBits(LaneBits)) u_rings (
    .clk_i,
    .write_halves_i(write_halves_q), .write_address_i(write_address_q), .write_data_i(write_data_q),
    .zero_i(zero_ring), .zero_address_i({erase_lane[LaneBits-1:0], erase_word}),
    .read_i(read), .read_address_i({padded_job.lane[LaneBits-1:0], ring_word}), .read_data_o(ring)
  );

  // A flush block reads the chain before overwriting it, so a further read clears the RAM's output.
  sprat_pipelined_ram #(.Width(32), .Depth(8 * 2 ** LaneBits)) u_chains (
    .clk_i,
    .write_i(sum_valid && !is_key_pass), .write_address_i({sum.job.lane[LaneBits-1:0], sum.index}),
    .write_data_i(sum.word),
    .read_i(read || flushed), .read_address_i({padded_job.lane[LaneBits-1:0], chain_word}),
    .read_data_o(chain)
  );

  sprat_pipelined_ram #(.Width(32), .Depth(16 * Slots)) u_keys (
    .clk_i,
    .write_i(zero_slot || (sum_valid && is_key_pass)),
    .write_address_i(zero_slot ? {erase_slot, erase_word}
                               : {sum.job.slot, sum.job.pass == PassOuterKey, sum.index}),
    .write_data_i(zero_slot ? '0 : sum.word),
    .read_i(read), .read_address_i({padded_job.slot, key_word}), .read_data_o(key)
  );

  // Outputs.

  always_ff @(posedge clk_i) begin
    digest_valid_o <= 1'b0;
    if (sum_valid && sum.job.pass == PassOuter) begin
      {digest_valid_o, digest_lane_o, digest_index_o} <= {1'b1, sum.job.lane, sum.index};
      digest_word_o <= traits[sum.job.hash].little_endian ? swap_bytes(sum.word) : sum.word;
    end
    done_valid_o <= erased || (block_done && sum.job.pass inside {PassBody, PassOuter});
    done_lane_o <= erased ? erased_lane : sum.job.lane;
    if (!rst_ni) {digest_valid_o, done_valid_o} <= '0;
  end

`ifndef SYNTHESIS
  always_ff @(posedge clk_i) begin
    if (rst_ni && write_halves_i != '0) begin
      assert (int'(write_lane_i) < Lanes) else $error("write_lane_i is not less than Lanes");
      assert (!zero_ring) else $error("ring write during a key operation");
    end
    if (rst_ni && new_valid_q) begin
      assert (PresentCores[4'(new_job_q.hash)])
          else $error("command_hash_i selects an absent core");
    end
  end
`endif
endmodule
