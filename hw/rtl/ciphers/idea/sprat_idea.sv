// IDEA, with the ports of sprat_cipher_core.
//
// The instantiated rounds form a ring that holds a block in every pipeline stage. A block
// recirculates until it has completed eight rounds, and exits through the output transform.
module sprat_idea
  import sprat_pkg::*;
  import sprat_idea_pkg::*;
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
  localparam int Iterations = CipherRounds / Rounds;
  localparam logic [2:0] LastIteration = 3'(Iterations - 1);
  localparam int OutputCycles = LookupCycles + MultiplyCycles;

  if (CipherRounds % Rounds != 0) begin : g_bad_rounds
    $error("Rounds must be 1, 2, 4 or 8");
  end

  // Element n is the input of round n, and the last element is the output of the ring.
  logic valid[Rounds+1];
  metadata_t metadata[Rounds+1];
  words_t words[Rounds+1];
  subkey_write_t write[Rounds+2];

  sprat_idea_schedule u_schedule (
    .clk_i, .rst_ni, .start_i(key_start_i), .erase_i(key_erase_i), .slot_i(key_slot_i),
    .key_i(key_i[255-:128]), .done_o(key_done_o), .write_o(write[0])
  );

  // The RAMs are too far apart for one register to drive them all. These are zero between writes.
  for (genvar n = 0; n <= Rounds; n++) begin : g_write
    subkey_write_t write_q;
    always_ff @(posedge clk_i) write_q <= write[n].valid && rst_ni ? write[n] : '0;
    assign write[n+1] = write_q;
  end

  logic recirculate;
  logic [LookupCycles:1] starting_q, recirculated_q;
  metadata_t metadata_q;
  words_t input_words, words_q;

  assign recirculate =
      Iterations > 1 && valid[Rounds] && metadata[Rounds].address.iteration != LastIteration;
  assign in_ready_o = !recirculate;

  sprat_delay #(.Width($bits(words_t)), .Cycles(LookupCycles)) u_input_delay (
    .clk_i, .valid_i({starting_q[LookupCycles-1:1], in_valid_i}), .data_i(in_block_i),
    .data_o(input_words)
  );

  always_ff @(posedge clk_i) begin
    starting_q <= rst_ni ? {starting_q[LookupCycles-1:1], in_valid_i || recirculate} : '0;
    recirculated_q <= {recirculated_q[LookupCycles-1:1], recirculate};
    if (recirculate) begin
      metadata_q <= metadata[Rounds];
      metadata_q.address.iteration <= (metadata[Rounds].address.iteration + 1'b1) & LastIteration;
    end else if (in_valid_i) begin
      metadata_q <=
          '{lane: in_lane_i, address: '{iteration: '0, decrypt: in_decrypt_i, slot: in_slot_i}};
    end
    if (starting_q[LookupCycles])
      words_q <= recirculated_q[LookupCycles] ? words[Rounds] : input_words;
  end

  assign {valid[0], metadata[0], words[0]} = {starting_q[1], metadata_q, words_q};

  for (genvar n = 0; n < Rounds; n++) begin : g_round
    sprat_idea_round #(.Iterations(Iterations), .Layer(n)) u_round (
      .clk_i, .rst_ni, .write_i(write[n+1]),
      .valid_i(valid[n]), .metadata_i(metadata[n]), .words_i(words[n]),
      .valid_o(valid[n+1]), .metadata_o(metadata[n+1]), .words_o(words[n+1])
    );
  end

  logic [OutputCycles:1] exit_valid_q;
  logic [OutputCycles-1:0] exit_valid;

  assign exit_valid = {exit_valid_q[OutputCycles-1:1], valid[Rounds] && !recirculate};
  assign out_valid_o = exit_valid_q[OutputCycles];

  always_ff @(posedge clk_i) exit_valid_q <= rst_ni ? exit_valid : '0;

  // The output transform undoes the last round's swap of the inner words.
  sprat_idea_key_mixing #(.Iterations(1), .Layer(CipherRounds)) u_output_transform (
    .clk_i, .write_i(write[Rounds+1]), .read_i(exit_valid[0]), .address_i(metadata[Rounds].address),
    .valid_i(exit_valid[OutputCycles-1:LookupCycles]),
    .words_i({words[Rounds].a, words[Rounds].c, words[Rounds].b, words[Rounds].d}),
    .words_o(out_block_o)
  );
  sprat_delay #(.Width($bits(lane_t)), .Cycles(OutputCycles)) u_lane (
    .clk_i, .valid_i(exit_valid), .data_i(metadata[Rounds].lane), .data_o(out_lane_o)
  );

  // IDEA has one key length.
  logic unused;
  assign unused = ^{key_bytes_i, key_i[127:0]};

`ifndef SYNTHESIS
  always_ff @(posedge clk_i) begin
    if (rst_ni && key_start_i) begin
      assert (key_erase_i || key_bytes_i == 16) else $error("IDEA key_bytes_i must be 16");
    end
  end
`endif
endmodule
