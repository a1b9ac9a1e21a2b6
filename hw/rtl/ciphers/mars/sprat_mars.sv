// MARS as revised in August 1999, with the ports of sprat_cipher_core.
//
// With the words in reverse order each mixing phase inverts the other, so both directions share the
// mixing logic.
module sprat_mars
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
  input  logic [127:0] in_block_i,

  output logic         out_valid_o,
  output lane_t        out_lane_o,
  output logic [127:0] out_block_o
);
  localparam int RoundCycles = 9;
  localparam int LoopOutCycle = LoopInCycle + RoundCycles;
  localparam int ReadCycle = LoopInCycle + 1 - LookupCycles;

  if (Rounds != 1) begin : g_bad_rounds
    $error("Rounds must be 1");
  end

  logic run, wipe, subkey_valid;
  word_t subkey;
  subkey_write_t write;

  sprat_subkey_writer #(.Count(40), .First(4)) u_writer (
    .*, .run_o(run), .wipe_o(wipe), .valid_i(subkey_valid), .word_i(subkey), .write_o(write)
  );
  sprat_mars_schedule u_schedule (
    .clk_i, .run_i(run), .wipe_i(wipe), .key_bytes_i, .key_i,
    .valid_o(subkey_valid), .word_o(subkey)
  );

  logic accept, exit_valid;
  logic [LoopOutCycle:0] valid;
  metadata_t [LoopOutCycle:0] metadata;
  words_t input_block, prepared_q, loop_in, loop_out, entry_keys, exit_keys;
  word_t [1:0] round_keys;

  sprat_loop #(.Cycles(RoundCycles), .Iterations(32)) u_loop (
    .*, .valid_o(valid), .metadata_o(metadata), .input_valid_o(accept), .input_block_o(input_block),
    .prepared_i(prepared_q), .loop_in_o(loop_in), .loop_out_i(loop_out), .exit_valid_o(exit_valid)
  );
  sprat_whitening_keys #(.EntryFirst(1'b0)) u_whitening (
    .clk_i, .write_i(write),
    .entry_read_i(valid[0]), .entry_metadata_i(metadata[0]), .entry_o(entry_keys),
    .exit_read_i(valid[LoopOutCycle-LookupCycles]),
    .exit_metadata_i(metadata[LoopOutCycle-LookupCycles]), .exit_o(exit_keys)
  );
  // Iterations 8 to 23 are the keyed rounds.
  sprat_subkeys #(.First(8), .Words(2), .Steps(16)) u_round_keys (
    .clk_i, .write_i(write), .read_i(valid[ReadCycle]),
    .metadata_i(select_step(metadata[ReadCycle], metadata[ReadCycle].iteration ^ 5'd8)),
    .subkeys_o(round_keys)
  );
  sprat_mars_round u_round (
    .clk_i, .valid_i(valid[LoopInCycle+:RoundCycles]), .metadata_i(metadata[LoopInCycle-1]),
    .round_keys_i(round_keys), .words_i(loop_in), .words_o(loop_out)
  );

  always_ff @(posedge clk_i) begin
    if (accept) begin
      automatic words_t words = swap_endianness(input_block);
      for (int n = 0; n < 4; n++) words[n] += entry_keys[n];
      prepared_q <= reverse_words_if(metadata[InputCycle].decrypt, words);
    end
    if (exit_valid) begin
      automatic words_t words = reverse_words_if(metadata[LoopOutCycle].decrypt, loop_out);
      for (int n = 0; n < 4; n++) words[n] -= exit_keys[n];
      out_block_o <= swap_endianness(words);
    end
  end

  logic unused;
  assign unused = ^{valid, metadata};
endmodule
