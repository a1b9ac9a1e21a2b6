// The datapath between the reader and the writer. A descriptor is decoded and issued, and its lane
// then loops through the sequencer, the cipher unit and the HMAC unit until the job completes.
module sprat_processor
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
  import sprat_engine_pkg::*;
#(
  parameter int Config = ConfigCompact
) (
  input  logic        clk_i,
  input  logic        rst_ni,
  input  logic [31:0] buffers_start_i,
  input  logic [31:0] memory_size_i,
  output logic        key_busy_o,
  output logic        step_o,

  input  logic        word_valid_i,
  input  read_word_t  word_i,
  input  logic [15:0] descriptor_index_i,
  output logic        key_fetch_valid_o,
  input  logic        key_fetch_ready_i,
  output transfer_t   key_fetch_o,
  output logic        fetch_valid_o,
  output logic        store_valid_o,
  output transfer_t   transfer_o,

  output logic        store_o,
  output lane_t       store_lane_o,
  output word_index_t store_word_o,
  output logic [63:0] store_data_o,
  input  logic        stored_i,
  input  lane_t       stored_lane_i,
  input  logic        store_failed_i,

  output logic        job_status_valid_o,
  output job_status_t job_status_o,
  output length_t     job_bytes_o
);
  localparam int Lanes = get_lane_count(Config);

  if (get_ghash_cycles(Config) == 1) begin : g_bad_ghash_cycles
    $error("the engine takes 16 bytes in two cycles: ghash_cycles must be 2 or more");
  end

  // Descriptors and keys.

  logic decoded, issued, key_start, key_done, key_failed;
  logic cipher_key_start, cipher_key_done, mac_done, key_busy_q;
  decoded_job_t decoded_job;
  job_t job;
  operands_t operands;
  key_job_t key_job;
  cores_t slot_cores;
  lane_ready_t issued_lane;
  key_op_e key_op;
  slot_t key_slot;
  logic [255:0] cipher_key;
  mac_input_t key_mac;

  sprat_decoder #(.Config(Config)) u_decoder (
    .clk_i, .rst_ni, .buffers_start_i, .memory_size_i, .word_valid_i, .word_i, .descriptor_index_i,
    .valid_o(decoded), .decoded_job_o(decoded_job), .job_o(job), .operands_o(operands)
  );
  sprat_job_issue #(.Lanes(Lanes)) u_job_issue (
    .clk_i, .rst_ni, .decoded_job_valid_i(decoded), .decoded_job_i(decoded_job),
    .finished_i(job_status_valid_o), .key_job_o(key_job), .slot_cores_i(slot_cores),
    .key_start_o(key_start), .key_done_i(key_done), .key_failed_i(key_failed),
    .lane_ready_valid_o(issued), .lane_ready_o(issued_lane)
  );
  sprat_key_store u_key_store (
    .clk_i, .rst_ni, .busy_o(key_busy_o), .job_i(key_job), .slot_cores_o(slot_cores),
    .start_i(key_start), .done_o(key_done), .failed_o(key_failed),
    .fetch_valid_o(key_fetch_valid_o), .fetch_ready_i(key_fetch_ready_i), .fetch_o(key_fetch_o),
    .word_valid_i, .word_i,
    .cipher_start_o(cipher_key_start), .cipher_op_o(key_op), .slot_o(key_slot),
    .cipher_key_o(cipher_key), .cipher_done_i(cipher_key_done),
    .mac_o(key_mac), .mac_done_i(mac_done)
  );

  // The per-lane processing loop.

  logic writeback_done, read, digest_valid;
  logic block_valid, block_decrypt, result_valid;
  lane_ready_t lane_ready, writeback_lane;
  lane_t read_lane, digest_lane, result_lane, mac_done_lane;
  word_index_t read_word;
  logic [127:0] word_pair, block, result, ciphertext;
  logic [63:0] digest;
  logic [31:0] digest_word;
  logic [2:0] digest_index;
  logic [4:0] bytes;
  cipher_e block_cipher;
  block_op_e block_op;
  writeback_t writeback, result_writeback;
  mac_input_t packet_mac, mac;

  sprat_ready_queue #(.Lanes(Lanes), .Sources(5)) u_ready_queue (
    .clk_i, .rst_ni,
    .in_valid_i({
      writeback_done,
      mac_done && !key_busy_q,
      word_valid_i && word_i.kind == ReadChunk && word_i.last,
      stored_i,
      issued
    }),
    .in_i({
      writeback_lane,
      make_lane_ready(mac_done_lane, StatusSuccess),
      make_lane_ready(word_i.lane, word_i.failed ? StatusBusError : StatusSuccess),
      make_lane_ready(stored_lane_i, store_failed_i ? StatusBusError : StatusSuccess),
      issued_lane
    }),
    .out_valid_o(step_o), .out_o(lane_ready)
  );
  sprat_lane_inputs #(.Lanes(Lanes)) u_lane_inputs (
    .clk_i, .word_valid_i, .word_i,
    .digest_valid_i(digest_valid), .digest_lane_i(digest_lane), .digest_index_i(digest_index),
    .digest_word_i(digest_word),
    .read_i(read), .read_lane_i(read_lane), .read_word_i(read_word), .word_pair_o(word_pair),
    .digest_o(digest)
  );
  sprat_sequencer #(.Lanes(Lanes)) u_sequencer (
    .clk_i, .rst_ni,
    .job_valid_i(decoded), .job_lane_i(decoded_job.lane), .job_i(job), .operands_i(operands),
    .lane_ready_valid_i(step_o), .lane_ready_i(lane_ready),
    .read_o(read), .read_lane_o(read_lane), .read_word_o(read_word), .word_pair_i(word_pair),
    .digest_i(digest),
    .block_valid_o(block_valid), .block_cipher_o(block_cipher), .block_op_o(block_op),
    .block_decrypt_o(block_decrypt), .block_bytes_o(bytes), .block_o(block),
    .writeback_o(writeback), .fetch_valid_o, .store_valid_o, .transfer_o, .job_status_valid_o,
    .job_status_o, .job_bytes_o
  );
  sprat_cipher_unit #(.Config(Config), .UserBits($bits(writeback_t))) u_cipher_unit (
    .clk_i, .rst_ni,
    .key_start_i(cipher_key_start), .key_op_i(key_op), .key_cipher_i(key_job.cores.cipher),
    .key_slot_i(key_slot), .key_bytes_i(key_job.key_length), .key_i(cipher_key),
    .key_done_o(cipher_key_done),
    .in_valid_i(block_valid), .in_lane_i(transfer_o.lane), .in_cipher_i(block_cipher),
    .in_slot_i(writeback.slot), .in_op_i(block_op), .in_decrypt_i(block_decrypt),
    .in_bytes_i(bytes), .in_block_i(block), .in_user_i(writeback),
    .hold_i(1'b0), .out_valid_o(result_valid), .out_lane_o(result_lane), .out_block_o(result),
    .out_ciphertext_o(ciphertext), .out_user_o(result_writeback)
  );
  sprat_writeback u_writeback (
    .clk_i, .rst_ni, .valid_i(result_valid), .lane_i(result_lane), .block_i(result),
    .ciphertext_i(ciphertext), .writeback_i(result_writeback),
    .store_o, .store_lane_o, .store_word_o, .store_data_o, .mac_o(packet_mac),
    .lane_ready_valid_o(writeback_done), .lane_ready_o(writeback_lane)
  );

  always_ff @(posedge clk_i) key_busy_q <= key_busy_o;
  assign mac = key_busy_q ? key_mac : packet_mac;

  sprat_hmac_unit #(.Config(Config)) u_hmac_unit (
    .clk_i, .rst_ni,
    .write_halves_i(mac.halves), .write_lane_i(mac.lane), .write_word_i(mac.word),
    .write_data_i(mac.data),
    .command_valid_i(mac.command), .command_op_i(mac.op), .command_lane_i(mac.lane),
    .command_hash_i(mac.hash), .command_slot_i(mac.slot), .command_length_i(mac.length),
    .digest_valid_o(digest_valid), .digest_lane_o(digest_lane), .digest_index_o(digest_index),
    .digest_word_o(digest_word), .done_valid_o(mac_done), .done_lane_o(mac_done_lane)
  );
endmodule
