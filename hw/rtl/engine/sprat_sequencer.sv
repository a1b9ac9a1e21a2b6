// Sequences the steps of each lane's job. A ready lane executes one step: it sends a block to the
// cipher unit, transfers a chunk, or reports its job status. The module that completes the step
// marks the lane ready again.
module sprat_sequencer
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
  import sprat_engine_pkg::*;
#(
  parameter int Lanes = 16
) (
  input  logic         clk_i,
  input  logic         rst_ni,

  input  logic         job_valid_i,
  input  lane_t        job_lane_i,
  input  job_t         job_i,
  input  operands_t    operands_i,

  input  logic         lane_ready_valid_i,
  input  lane_ready_t  lane_ready_i,

  output logic         read_o,
  output lane_t        read_lane_o,
  output word_index_t  read_word_o,
  input  logic [127:0] word_pair_i,
  input  logic [63:0]  digest_i,

  output logic         block_valid_o,
  output cipher_e      block_cipher_o,
  output block_op_e    block_op_o,
  output logic         block_decrypt_o,
  output logic [4:0]   block_bytes_o,
  output logic [127:0] block_o,
  output writeback_t   writeback_o,

  output logic         fetch_valid_o,
  output logic         store_valid_o,
  output transfer_t    transfer_o,  // its `lane` also applies to `block_o`

  output logic         job_status_valid_o,
  output job_status_t  job_status_o,
  output length_t      job_bytes_o
);
  localparam int LaneBits = $clog2(Lanes);
  localparam length_t ChunkOffsetMask = length_t'(ChunkBytes - 1);
  localparam word_index_t IvWord = word_index_t'(DescriptorIvOffset / 8);
  localparam word_index_t AssociatedWord = word_index_t'(DescriptorAssociatedOffset / 8);

  // A set of steps, executed from the last member up. `fetch`, `body` and `store` repeat per chunk.
  typedef struct packed {
    logic store_tag;
    logic tag;
    logic finish;
    logic sequence_high;
    logic store;
    logic body;
    logic fetch;
    logic associated;
    logic start;
  } steps_t;

  typedef struct packed {
    steps_t  pending;
    length_t offset;  // within the associated data, the body or the tag
    status_e status;
    cores_t  cores;
  } progress_t;

  typedef struct packed {
    lane_t     lane;
    logic      is_key_job;
    job_t      job;
    progress_t progress;
  } lane_state_t;

  function automatic steps_t get_initial_steps();
    logic has_body = job_i.length != 0;
    logic has_tag = job_i.tag_length != 0;
    return '{
      start: job_i.mode inside {ModeCbc, ModeCtr, ModeGcm},
      associated: job_i.associated_length != 0,
      fetch: has_body,
      body: has_body,
      store: has_body && job_i.mode != ModeNone,
      sequence_high: job_i.extended,
      finish: has_tag,
      tag: has_tag,
      store_tag: has_tag
    };
  endfunction

  function automatic steps_t select_first_step(steps_t steps);
    logic found = 1'b0;
    for (int n = 0; n < $bits(steps_t); n++) begin
      select_first_step[n] = steps[n] && !found;
      found |= steps[n];
    end
  endfunction

  logic [5:0] valid_q;  // bit n: stage n has completed
  lane_ready_t lane_ready_q[2];
  lane_state_t lane_state_q[2:5];
  steps_t step_q[3:5];

  job_t job;
  steps_t all_steps;
  progress_t progress, progress_q;
  operands_t operands;
  logic save_q;

  sprat_pipelined_ram #(.Width($bits(job_t) + $bits(steps_t)), .Depth(Lanes)) u_jobs (
    .clk_i,
    .write_i(job_valid_i), .write_address_i(LaneBits'(job_lane_i)),
    .write_data_i({job_i, get_initial_steps()}),
    .read_i(lane_ready_valid_i), .read_address_i(LaneBits'(lane_ready_i.lane)),
    .read_data_o({job, all_steps})
  );
  sprat_pipelined_ram #(.Width($bits(progress_t)), .Depth(Lanes)) u_progress (
    .clk_i,
    .write_i(save_q), .write_address_i(LaneBits'(transfer_o.lane)), .write_data_i(progress_q),
    .read_i(lane_ready_valid_i), .read_address_i(LaneBits'(lane_ready_i.lane)),
    .read_data_o(progress)
  );
  sprat_pipelined_ram #(.Width($bits(operands_t)), .Depth(Lanes)) u_operands (
    .clk_i,
    .write_i(job_valid_i), .write_address_i(LaneBits'(job_lane_i)), .write_data_i(operands_i),
    .read_i(read_o), .read_address_i(LaneBits'(read_lane_o)), .read_data_o(operands)
  );

  // Stages 0 to 2: read the lane's job and progress. An error status terminates the job.
  always_ff @(posedge clk_i) begin
    valid_q <= rst_ni ? {valid_q[4:0], lane_ready_valid_i} : '0;
    if (lane_ready_valid_i) lane_ready_q[0] <= lane_ready_i;
    if (valid_q[0]) lane_ready_q[1] <= lane_ready_q[0];
    if (valid_q[1]) begin
      automatic progress_t updated = progress;
      if (lane_ready_q[1].first) begin
        updated =
            '{pending: all_steps, offset: '0, status: StatusSuccess, cores: lane_ready_q[1].cores};
      end
      if (lane_ready_q[1].status != StatusSuccess) updated.status = lane_ready_q[1].status;
      if (lane_ready_q[1].is_key_job || lane_ready_q[1].status != StatusSuccess)
        updated.pending = '0;
      lane_state_q[2] <= '{lane: lane_ready_q[1].lane, is_key_job: lane_ready_q[1].is_key_job,
                           job: job, progress: updated};
    end
  end

  // Stage 3: select the step, and the byte range that it operates on.
  length_t offset_q, limit_q;
  chunk_length_t size_q[3:4];

  assign read_o = valid_q[3];
  assign read_lane_o = lane_state_q[3].lane;

  always_ff @(posedge clk_i) begin
    if (valid_q[2]) begin
      automatic mode_e mode = lane_state_q[2].job.mode;
      automatic length_t offset = lane_state_q[2].progress.offset;
      automatic steps_t step = select_first_step(lane_state_q[2].progress.pending);
      automatic logic is_tag_step = step.tag || step.store_tag;
      automatic logic is_transfer = step.fetch || step.store || step.store_tag;
      automatic logic is_wide_block = get_block_bytes(lane_state_q[2].progress.cores.cipher) == 16
          && (step.start || step.body ? mode != ModeNone : mode == ModeGcm);
      lane_state_q[3] <= lane_state_q[2];
      step_q[3] <= step;
      offset_q <= is_transfer ? offset & ~ChunkOffsetMask : offset;
      limit_q <= step.associated ? length_t'(lane_state_q[2].job.associated_length)
          : is_tag_step ? length_t'(lane_state_q[2].job.tag_length) : lane_state_q[2].job.length;
      size_q[3] <= chunk_length_t'(is_transfer ? ChunkBytes : is_wide_block ? 16 : 8);
      read_word_o <= word_index_t'(offset >> 3) | (step.start ? IvWord : '0) |
                     (step.associated ? AssociatedWord : '0);
    end
  end

  // Stage 4: compute the remaining length, and the step's offsets in the HMAC message and in
  // memory.
  length_t remaining_q, next_offset_q[4:5], position_q[4:5];
  logic [$bits(length_t)-1:3] buffer_word_q[4:5];
  word_index_t word_q[4:5];

  always_ff @(posedge clk_i) begin
    if (valid_q[3]) begin
      automatic length_t length = lane_state_q[3].job.length;
      automatic steps_t step = step_q[3];
      {lane_state_q[4], step_q[4], size_q[4], word_q[4]} <=
          {lane_state_q[3], step, size_q[3], read_word_o};
      remaining_q <= limit_q - offset_q;
      next_offset_q[4] <= offset_q + length_t'(size_q[3]);
      position_q[4] <= (step.associated ? '0 : length_t'(lane_state_q[3].job.associated_length)) +
                       (step.sequence_high || step.finish ? length : offset_q);
      buffer_word_q[4] <= step.store_tag ? length[13:3] + 11'(length[2:0] != 0) : offset_q[13:3];
    end
  end

  // Stage 5: determine whether the step reaches the end of its range.
  chunk_length_t bytes_q;
  logic is_final_q, ends_chunk_q;

  always_ff @(posedge clk_i) begin
    if (valid_q[4]) begin
      automatic logic is_final = remaining_q <= length_t'(size_q[4]);
      {lane_state_q[5], step_q[5], word_q[5]} <= {lane_state_q[4], step_q[4], word_q[4]};
      {next_offset_q[5], position_q[5], buffer_word_q[5]} <=
          {next_offset_q[4], position_q[4], buffer_word_q[4]};
      is_final_q <= is_final;
      ends_chunk_q <= is_final || (next_offset_q[4] & ChunkOffsetMask) == 0;
      if (step_q[4].sequence_high) bytes_q <= 4;
      else if (step_q[4].finish) bytes_q <= lane_state_q[4].job.extended ? 4 : 0;
      else if (step_q[4].start || !is_final) bytes_q <= size_q[4];
      else bytes_q <= chunk_length_t'(remaining_q);
    end
  end

  // Stage 6: execute the step, and save the progress.
  steps_t step;
  job_t active_job;
  logic gcm, is_transfer;

  assign step = step_q[5];
  assign active_job = lane_state_q[5].job;
  assign gcm = active_job.mode == ModeGcm;
  assign is_transfer = step.fetch || step.store || step.store_tag;

  function automatic progress_t advance_progress();
    progress_t updated = lane_state_q[5].progress;
    logic repeats = step.associated || step.tag ? !is_final_q : step.body && !ends_chunk_q;
    logic chunk_is_done = step.store || (step.body && ends_chunk_q && !updated.pending.store);
    if (!repeats) updated.pending &= ~step;
    if (repeats || (chunk_is_done && !is_final_q)) updated.offset = next_offset_q[5];
    else if (step.associated || step.tag || chunk_is_done) updated.offset = '0;
    if (chunk_is_done && !is_final_q) begin
      {updated.pending.fetch, updated.pending.body, updated.pending.store} = {2'b11, step.store};
    end
    return updated;
  endfunction

  function automatic block_op_e select_block_op();
    if (step.start) return BlockStart;
    if (gcm) return step.body ? BlockGcm : step.tag ? BlockGcmTag : BlockGcmAbsorb;
    if (!step.body) return BlockPass;
    return active_job.mode == ModeEcb ? BlockEcb : active_job.mode == ModeCbc ? BlockCbc :
           active_job.mode == ModeCtr ? BlockCtr : BlockPass;
  endfunction

  function automatic logic [127:0] build_block();
    build_block = {word_q[5][0] ? word_pair_i[63:0] : word_pair_i[127:64], word_pair_i[63:0]};
    if (step.start && gcm) build_block[31:0] = 2;
    if (step.sequence_high) build_block[127:64] = {2{operands.sequence_high}};
    if (step.finish)
      build_block = {64'({active_job.associated_length, 3'b0}), 64'({active_job.length, 3'b0})};
    // The cipher unit XORs GCM's tag into a zero block, and passes an HMAC through unchanged.
    if (step.tag) build_block = {gcm ? 64'b0 : digest_i, 64'b0};
  endfunction

  function automatic writeback_t build_writeback();
    logic hmac = uses_hmac(active_job.mode, active_job.tag_length);
    logic writes_mac = hmac && (step.associated || step.body || step.sequence_high);
    length_t mac_bytes = position_q[5] + length_t'(bytes_q);
    return '{
      two_words: bytes_q[4:0] > 8,
      store: step.body || step.tag,
      store_word: word_q[5],
      mac_halves: {writes_mac && !position_q[5][2], writes_mac},
      mac_word: position_q[5][6:3],
      mac_block: writes_mac && mac_bytes[6] != position_q[5][6],
      mac_finish: hmac && step.finish,
      mac_length: mac_bytes,
      hash: lane_state_q[5].progress.cores.hash,
      slot: active_job.slot
    };
  endfunction

  always_ff @(posedge clk_i) begin
    {save_q, block_valid_o, fetch_valid_o, store_valid_o, job_status_valid_o} <= '0;
    if (valid_q[5] && rst_ni) begin
      save_q <= 1'b1;
      block_valid_o <= step != '0 && !is_transfer;
      fetch_valid_o <= step.fetch;
      store_valid_o <= step.store || step.store_tag;
      job_status_valid_o <= step == '0;
    end
    if (valid_q[5]) begin
      progress_q <= advance_progress();
      transfer_o <= '{
        lane: lane_state_q[5].lane,
        address: (step.store || step.store_tag ? operands.destination : operands.source) +
                 word_address_t'(buffer_word_q[5]),
        bytes: bytes_q
      };
      block_op_o <= select_block_op();
      block_cipher_o <=
          select_block_op() == BlockPass ? CipherNone : lane_state_q[5].progress.cores.cipher;
      block_decrypt_o <= active_job.open;
      block_bytes_o <= step.sequence_high || step.finish ? 5'd16 : bytes_q[4:0];
      block_o <= build_block();
      writeback_o <= build_writeback();
      job_bytes_o <= lane_state_q[5].is_key_job ? '0 : active_job.length;
    end
  end

  assign job_status_o = '{lane: transfer_o.lane, status: progress_q.status};

  logic unused;
  assign unused = ^{job_lane_i, active_job.extended};
endmodule
