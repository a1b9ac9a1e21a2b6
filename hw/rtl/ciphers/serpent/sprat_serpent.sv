// Serpent, with the ports of sprat_cipher_core. Bytes are in the order of Linux and NESSIE.
module sprat_serpent
  import sprat_pkg::*;
  import sprat_loop_pkg::*;
#(
  parameter int Rounds = 1  // 1, 2, 4 or 8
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
  localparam int Steps = 32;
  localparam int RoundCycles = 3;
  localparam int LoopOutCycle = LoopInCycle + Rounds * RoundCycles;

  if (8 % Rounds != 0) begin : g_bad_rounds
    $error("Rounds must be 1, 2, 4 or 8");
  end

  logic run, wipe, subkey_valid;
  word_t subkey;
  subkey_write_t write;

  sprat_subkey_writer #(.Count(4 * Steps + 4)) u_writer (
    .*, .run_o(run), .wipe_o(wipe), .valid_i(subkey_valid), .word_i(subkey), .write_o(write)
  );
  sprat_serpent_schedule u_schedule (
    .clk_i, .run_i(run), .wipe_i(wipe), .key_bytes_i, .key_i,
    .valid_o(subkey_valid), .word_o(subkey)
  );

  logic accept, exit_valid;
  logic [LoopOutCycle:0] valid;
  metadata_t [LoopOutCycle:0] metadata;
  words_t input_block, prepared_q, words[Rounds+1], entry_keys, exit_keys;

  sprat_loop #(.Cycles(Rounds * RoundCycles), .Iterations(Steps / Rounds)) u_loop (
    .*, .valid_o(valid), .metadata_o(metadata), .input_valid_o(accept), .input_block_o(input_block),
    .prepared_i(prepared_q), .loop_in_o(words[0]), .loop_out_i(words[Rounds]),
    .exit_valid_o(exit_valid)
  );

  for (genvar n = 0; n < Rounds; n++) begin : g_round
    localparam int StartCycle = LoopInCycle + n * RoundCycles;
    localparam int ReadCycle = StartCycle - LookupCycles;

    words_t round_key;

    sprat_subkeys #(.Words(4), .Steps(Steps), .Rounds(Rounds), .RoundIndex(n)) u_round_keys (
      .clk_i, .write_i(write), .read_i(valid[ReadCycle]), .metadata_i(metadata[ReadCycle]),
      .subkeys_o(round_key)
    );
    sprat_serpent_round #(.Rounds(Rounds), .RoundIndex(n)) u_round (
      .clk_i, .valid_i(valid[StartCycle+:RoundCycles]),
      .metadata_i(metadata[StartCycle+:RoundCycles]), .round_key_i(round_key), .words_i(words[n]),
      .words_o(words[n+1])
    );
  end

  // The 33rd round key ends encryption and starts decryption.
  sprat_subkeys #(.First(4 * Steps), .Words(4)) u_entry (
    .clk_i, .write_i(write), .read_i(valid[0]), .metadata_i(metadata[0]), .subkeys_o(entry_keys)
  );
  sprat_subkeys #(.First(4 * Steps), .Words(4)) u_exit (
    .clk_i, .write_i(write), .read_i(valid[LoopOutCycle-LookupCycles]),
    .metadata_i(metadata[LoopOutCycle-LookupCycles]), .subkeys_o(exit_keys)
  );

  always_ff @(posedge clk_i) begin
    if (accept)
      prepared_q <= swap_endianness(input_block) ^ (metadata[InputCycle].decrypt ? entry_keys : '0);
    if (exit_valid) begin
      out_block_o <=
          swap_endianness(words[Rounds] ^ (metadata[LoopOutCycle].decrypt ? '0 : exit_keys));
    end
  end

  logic unused;
  assign unused = ^{valid, metadata};
endmodule
