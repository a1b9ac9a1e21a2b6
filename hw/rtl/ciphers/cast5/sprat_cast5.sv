// CAST5 with 16-byte keys (RFC 2144), with the ports of sprat_cipher_core.
module sprat_cast5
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
  input  logic [63:0]  in_block_i,

  output logic         out_valid_o,
  output lane_t        out_lane_o,
  output logic [63:0]  out_block_o
);
  localparam int Steps = 16;
  localparam int RoundCycles = 8;
  localparam int LoopOutCycle = LoopInCycle + Rounds * RoundCycles;

  if (Steps % Rounds != 0) begin : g_bad_rounds
    $error("Rounds must be 1, 2, 4 or 8");
  end

  logic run, wipe, subkey_valid;
  word_t subkey;
  subkey_write_t write;

  sprat_subkey_writer #(.Count(2 * Steps)) u_writer (
    .*, .run_o(run), .wipe_o(wipe), .valid_i(subkey_valid), .word_i(subkey), .write_o(write)
  );
  sprat_cast5_schedule u_schedule (
    .clk_i, .run_i(run), .wipe_i(wipe), .key_i(key_i[255-:128]),
    .valid_o(subkey_valid), .word_o(subkey)
  );

  logic accept, exit_valid;
  logic [LoopOutCycle:0] valid;
  metadata_t [LoopOutCycle:0] metadata;
  logic [63:0] input_block, prepared_q, halves[Rounds+1];

  sprat_loop #(.Bits(64), .Cycles(Rounds * RoundCycles), .Iterations(Steps / Rounds)) u_loop (
    .*, .valid_o(valid), .metadata_o(metadata), .input_valid_o(accept), .input_block_o(input_block),
    .prepared_i(prepared_q), .loop_in_o(halves[0]), .loop_out_i(halves[Rounds]),
    .exit_valid_o(exit_valid)
  );

  for (genvar n = 0; n < Rounds; n++) begin : g_round
    localparam int StartCycle = LoopInCycle + n * RoundCycles;
    localparam int ReadCycle = StartCycle - LookupCycles;

    word_t mask;
    logic [4:0] rotation;
    logic [3:0] step;

    assign step = 4'(metadata[StartCycle-1].iteration * Rounds
        + (metadata[StartCycle-1].decrypt ? Rounds - 1 - n : n));

    sprat_subkeys #(.Steps(Steps), .Rounds(Rounds), .RoundIndex(n)) u_masks (
      .clk_i, .write_i(write), .read_i(valid[ReadCycle]), .metadata_i(metadata[ReadCycle]),
      .subkeys_o(mask)
    );
    sprat_subkeys #(
      .First(Steps), .WordBits(5), .Steps(Steps), .Rounds(Rounds), .RoundIndex(n)
    ) u_rotations (
      .clk_i, .write_i(write), .read_i(valid[ReadCycle+1]), .metadata_i(metadata[ReadCycle+1]),
      .subkeys_o(rotation)
    );
    sprat_cast5_round u_round (
      .clk_i, .valid_i(valid[StartCycle+:RoundCycles]), .step_i(step), .mask_i(mask),
      .rotation_i(rotation), .halves_i(halves[n]), .halves_o(halves[n+1])
    );
  end

  always_ff @(posedge clk_i) begin
    if (accept) prepared_q <= input_block;
    if (exit_valid) out_block_o <= {halves[Rounds][31:0], halves[Rounds][63:32]};
  end

  logic unused;
  assign unused = ^{valid, metadata, key_bytes_i, key_i[127:0]};
endmodule
