// Issues jobs in descriptor order, after validating each against its key slot. A key job waits
// until no other job is running and then runs exclusively, so a key never changes while a packet
// uses it, and key expansion may reuse a core's datapath.
module sprat_job_issue
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
  import sprat_engine_pkg::*;
#(
  parameter int Lanes = 16
) (
  input  logic         clk_i,
  input  logic         rst_ni,

  input  logic         decoded_job_valid_i,
  input  decoded_job_t decoded_job_i,
  input  logic         finished_i,

  // The key store returns `slot_cores_i` for the slot of `key_job_o` one cycle later.
  output key_job_t     key_job_o,
  input  cores_t       slot_cores_i,
  output logic         key_start_o,
  input  logic         key_done_i,
  input  logic         key_failed_i,

  output logic         lane_ready_valid_o,
  output lane_ready_t  lane_ready_o
);
  typedef enum logic [2:0] {Idle, ReadSlot, Check, Decide, Drain, RunKeyJob, Issue} phase_e;

  phase_e phase_q;
  decoded_job_t head;
  logic head_valid;
  cores_t slot_cores_q;
  status_e status_q;
  logic [$clog2(Lanes):0] running_count_q;

  sprat_fifo #(.Width($bits(decoded_job_t)), .Depth(Lanes)) u_pending_jobs (
    .clk_i, .rst_ni, .in_valid_i(decoded_job_valid_i), .in_data_i(decoded_job_i),
    .out_valid_o(head_valid), .out_ready_i(lane_ready_valid_o), .out_data_o(head)
  );

  function automatic status_e validate_job();
    logic is_wide_block = get_block_bytes(slot_cores_q.cipher) == 16;
    logic hmac = uses_hmac(head.mode, head.tag_length);
    if (head.status != StatusSuccess) return head.status;
    if (head.key_job.install && slot_cores_q != '0) return StatusSlotInUse;
    if (head.is_key_job) return StatusSuccess;
    if (head.mode != ModeNone && slot_cores_q.cipher == CipherNone) return StatusNoKey;
    if (hmac && slot_cores_q.hash == HashNone) return StatusNoKey;
    if (head.mode inside {ModeCtr, ModeGcm} && !is_wide_block) return StatusUnsupported;
    if (head.mode == ModeCbc && is_stream(slot_cores_q.cipher)) return StatusUnsupported;
    if (head.mode inside {ModeEcb, ModeCbc} && is_wide_block && head.has_odd_word_count)
      return StatusBadLength;
    if (hmac && head.tag_length > 6'(get_digest_bytes(slot_cores_q.hash))) return StatusBadLength;
    return StatusSuccess;
  endfunction

  assign key_job_o = head.key_job;
  assign lane_ready_valid_o = phase_q == Issue;
  assign lane_ready_o = '{lane: head.lane, status: status_q, first: 1'b1,
                          is_key_job: head.is_key_job, cores: slot_cores_q};

  always_ff @(posedge clk_i) begin
    key_start_o <= 1'b0;
    if (lane_ready_valid_o != finished_i)
      running_count_q <= finished_i ? running_count_q - 1'b1 : running_count_q + 1'b1;

    unique case (phase_q)
      Idle: if (head_valid) phase_q <= ReadSlot;
      ReadSlot: begin
        slot_cores_q  <= slot_cores_i;
        phase_q <= Check;
      end
      Check: begin
        status_q <= validate_job();
        phase_q  <= head.is_key_job ? Decide : Issue;
      end
      Decide: phase_q <= status_q == StatusSuccess ? Drain : Issue;
      Drain: if (running_count_q == 0) begin
        key_start_o <= 1'b1;
        phase_q <= RunKeyJob;
      end
      RunKeyJob: if (key_done_i) begin
        if (key_failed_i) status_q <= StatusBusError;
        phase_q <= Issue;
      end
      default: phase_q <= Idle;
    endcase

    if (!rst_ni) begin
      phase_q <= Idle;
      {key_start_o, running_count_q} <= '0;
    end
  end
endmodule
