// Twofish, with the ports of sprat_cipher_core.
//
// The key-dependent S-boxes are computed for each block. As tables, 64 slots of them would take a
// third of an ECP5-85F's block RAM.
module sprat_twofish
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
  import sprat_twofish_pkg::*;

  localparam int Steps = 16;
  localparam int SumCycle = LoopInCycle + HCycles + 1;
  localparam int LoopOutCycle = SumCycle + 2;

  if (Rounds != 1) begin : g_bad_rounds
    $error("Rounds must be 1");
  end

  logic run, wipe, subkey_valid;
  word_t subkey;
  subkey_write_t write;

  sprat_subkey_writer #(.Count(LengthIndex + 1)) u_writer (
    .*, .run_o(run), .wipe_o(wipe), .valid_i(subkey_valid), .word_i(subkey), .write_o(write)
  );
  sprat_twofish_schedule u_schedule (
    .clk_i, .run_i(run), .wipe_i(wipe), .key_bytes_i, .key_i,
    .valid_o(subkey_valid), .word_o(subkey)
  );

  logic accept, exit_valid;
  logic [LoopOutCycle:0] valid;
  metadata_t [LoopOutCycle:0] metadata;
  words_t input_block, prepared_q, loop_in, loop_out_q, entry_keys, exit_keys, list, bypass;
  word_t [1:0] round_keys, g, sums_q, f_q;
  logic [2:0] length;

  sprat_loop #(.Cycles(LoopOutCycle - LoopInCycle), .Iterations(Steps)) u_loop (
    .*, .valid_o(valid), .metadata_o(metadata), .input_valid_o(accept), .input_block_o(input_block),
    .prepared_i(prepared_q), .loop_in_o(loop_in), .loop_out_i(loop_out_q), .exit_valid_o(exit_valid)
  );
  sprat_whitening_keys #(.Words(4)) u_whitening (
    .clk_i, .write_i(write),
    .entry_read_i(valid[0]), .entry_metadata_i(metadata[0]), .entry_o(entry_keys),
    .exit_read_i(valid[LoopOutCycle-LookupCycles]),
    .exit_metadata_i(metadata[LoopOutCycle-LookupCycles]), .exit_o(exit_keys)
  );
  sprat_subkeys #(.First(8), .Words(2), .Steps(Steps)) u_round_keys (
    .clk_i, .write_i(write), .read_i(valid[SumCycle-LookupCycles]),
    .metadata_i(metadata[SumCycle-LookupCycles]), .subkeys_o(round_keys)
  );
  sprat_subkeys #(.First(LengthIndex), .WordBits(3)) u_length (
    .clk_i, .write_i(write), .read_i(valid[LoopInCycle-LookupCycles]),
    .metadata_i(metadata[LoopInCycle-LookupCycles]), .subkeys_o(length)
  );

  for (genvar n = 0; n < 4; n++) begin : g_list
    localparam int ReadCycle = LoopInCycle + 3 - n - LookupCycles;

    sprat_subkeys #(.First(ListIndex + n)) u_word (
      .clk_i, .write_i(write), .read_i(valid[ReadCycle]), .metadata_i(metadata[ReadCycle]),
      .subkeys_o(list[n])
    );
  end

  for (genvar n = 0; n < 2; n++) begin : g_g
    sprat_twofish_h u_h (
      .clk_i, .valid_i(valid[LoopInCycle+:HCycles]), .length_i(length), .list_i(list),
      .word_i(rotate_left(loop_in[n], 5'(8 * n))), .word_o(g[n])
    );
  end

  sprat_delay #(.Width(128), .Cycles(LoopOutCycle - 1 - LoopInCycle)) u_bypass (
    .clk_i, .valid_i(valid[LoopOutCycle-2:LoopInCycle]), .data_i(loop_in), .data_o(bypass)
  );

  always_ff @(posedge clk_i) begin
    if (accept) prepared_q <= swap_endianness(input_block) ^ entry_keys;
    if (valid[SumCycle-1]) sums_q <= {g[0] + (g[1] << 1), g[0] + g[1]};
    if (valid[SumCycle]) f_q <= {sums_q[1] + round_keys[1], sums_q[0] + round_keys[0]};
    if (valid[LoopOutCycle-1]) begin
      loop_out_q[3:2] <= bypass[1:0];
      loop_out_q[1:0] <= metadata[LoopOutCycle-1].decrypt ?
                         {rotate_left(bypass[3] ^ f_q[1], 31), rotate_left(bypass[2], 1) ^ f_q[0]} :
                         {rotate_left(bypass[3], 1) ^ f_q[1], rotate_left(bypass[2] ^ f_q[0], 31)};
    end
    if (exit_valid) out_block_o <= swap_endianness({loop_out_q[1:0], loop_out_q[3:2]} ^ exit_keys);
  end

  logic unused;
  assign unused = ^{valid, metadata};
endmodule
