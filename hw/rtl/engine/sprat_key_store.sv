// Runs key jobs on the cipher and HMAC units, and records the cores in which each slot has a key.
// After a reset it erases every slot.
module sprat_key_store
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
  import sprat_engine_pkg::*;
(
  input  logic         clk_i,
  input  logic         rst_ni,
  output logic         busy_o,

  input  key_job_t     job_i,
  output cores_t       slot_cores_o,
  input  logic         start_i,
  output logic         done_o,
  output logic         failed_o,

  output logic         fetch_valid_o,
  input  logic         fetch_ready_i,
  output transfer_t    fetch_o,
  input  logic         word_valid_i,
  input  read_word_t   word_i,

  output logic         cipher_start_o,
  output key_op_e      cipher_op_o,
  output slot_t        slot_o,
  output logic [255:0] cipher_key_o,
  input  logic         cipher_done_i,

  output mac_input_t   mac_o,
  input  logic         mac_done_i
);
  typedef enum logic [2:0] {Idle, Fetch, Receive, Start, Wait} phase_e;

  phase_e phase_q;
  logic erasing_all_q, cipher_busy_q, mac_busy_q, mac_start_q, accept_word, is_mac_key, finished;
  logic uses_cipher, uses_mac;

  assign busy_o = phase_q != Idle;
  assign fetch_valid_o = phase_q == Fetch;
  assign fetch_o = '{lane: '0, address: job_i.source, bytes: chunk_length_t'(KeyRecordBytes)};
  assign accept_word = word_valid_i && word_i.kind == ReadKey;
  assign is_mac_key = word_i.index < word_index_t'(KeyRecordCipherKeyOffset / 8);
  assign uses_cipher = cipher_op_o != KeyLoad || job_i.cores.cipher != CipherNone;
  assign uses_mac = cipher_op_o != KeyLoad || job_i.cores.hash != HashNone;
  assign finished = phase_q == Wait && !cipher_busy_q && !mac_busy_q;

  assign mac_o = '{
    halves: {2{accept_word && is_mac_key && uses_mac}},
    lane: '0,
    word: word_i.index,
    data: swap_bytes(word_i.data),
    command: mac_start_q,
    op: cipher_op_o == KeyLoad ? MacLoadKey : cipher_op_o == KeyErase ? MacErase : MacFlush,
    hash: cipher_op_o == KeyLoad ? job_i.cores.hash : HashNone,
    slot: slot_o,
    length: '0
  };

  sprat_ram #(.Width($bits(cores_t)), .Depth(Slots)) u_slot_cores (
    .clk_i,
    .write_i(finished), .write_address_i(slot_o),
    .write_data_i(cipher_op_o == KeyLoad ? job_i.cores : '0),
    .read_i(1'b1), .read_address_i(job_i.slot), .read_data_o(slot_cores_o)
  );

  always_ff @(posedge clk_i) begin
    {done_o, cipher_start_o, mac_start_q} <= '0;
    if (cipher_done_i) cipher_busy_q <= 1'b0;
    if (mac_done_i) mac_busy_q <= 1'b0;
    if (accept_word && !is_mac_key) cipher_key_o <= {cipher_key_o[191:0], swap_bytes(word_i.data)};
    if (done_o || cipher_op_o != KeyLoad) cipher_key_o <= '0;

    unique case (phase_q)
      Idle: if (start_i) begin
        {slot_o, failed_o} <= {job_i.slot, 1'b0};
        cipher_op_o <= job_i.install ? KeyLoad : KeyErase;
        phase_q <= job_i.install ? Fetch : Start;
      end
      Fetch: if (fetch_ready_i) phase_q <= Receive;
      Receive: if (accept_word && word_i.last) begin
        // If the read failed, the partially received key is erased as by a release.
        failed_o <= word_i.failed;
        if (word_i.failed) cipher_op_o <= KeyErase;
        phase_q <= Start;
      end
      Start: begin
        {cipher_start_o, cipher_busy_q} <= {2{uses_cipher}};
        {mac_start_q, mac_busy_q} <= {2{uses_mac}};
        phase_q <= Wait;
      end
      default: if (finished) begin
        phase_q <= Start;
        if (cipher_op_o != KeyErase) begin
          {done_o, erasing_all_q} <= {!erasing_all_q, 1'b0};
          phase_q <= Idle;
        end else if (erasing_all_q && slot_o != slot_t'(Slots - 1)) begin
          slot_o <= slot_o + 1'b1;
        end else begin
          cipher_op_o <= KeyFlush;
        end
      end
    endcase

    if (!rst_ni) begin
      phase_q <= Start;
      cipher_op_o <= KeyErase;
      erasing_all_q <= 1'b1;
      {slot_o, done_o, cipher_start_o, mac_start_q} <= '0;
    end
  end

  logic unused;
  assign unused = ^{word_i.lane, job_i.key_length};
endmodule
