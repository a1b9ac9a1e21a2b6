// Bit-serial IDEA, after Cheung, Tsoi, Leong and Leong, with the ports of sprat_cipher_core.
//
// Each word is one wire, LSB first. A pipeline of all eight rounds accepts a block every 16 cycles,
// and several pipelines are time-multiplexed. The key schedule is the bit-parallel core's.
module sprat_idea_serial
  import sprat_pkg::*;
  import sprat_idea_pkg::*;
#(
  parameter int Rounds = 8  // 8, 16 or 32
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
  localparam int Pipelines = Rounds / CipherRounds;

  if (!(Rounds inside {8, 16, 32})) begin : g_bad_rounds
    $error("Rounds must be 8, 16 or 32");
  end

  subkey_write_t write;
  logic [15:0] cycle_q;
  logic [Pipelines-1:0] accepts_next, done;
  lane_t lane[Pipelines];
  words_t words[Pipelines];

  sprat_idea_schedule u_schedule (
    .clk_i, .rst_ni, .start_i(key_start_i), .erase_i(key_erase_i), .slot_i(key_slot_i),
    .key_i(key_i[255-:128]), .done_o(key_done_o), .write_o(write)
  );

  for (genvar n = 0; n < Pipelines; n++) begin : g_pipeline
    localparam int Phase = 16 / Pipelines * n;

    assign accepts_next[n] = cycle_q[(Phase+14)%16];

    sprat_idea_serial_pipeline u_pipeline (
      .clk_i, .rst_ni, .write_i(write), .cycle_i(16'({2{cycle_q}} >> Phase)),
      .valid_i(in_valid_i), .lane_i(in_lane_i), .slot_i(in_slot_i), .decrypt_i(in_decrypt_i),
      .words_i(in_block_i), .valid_o(done[n]), .lane_o(lane[n]), .words_o(words[n])
    );
  end

  always_ff @(posedge clk_i) begin
    cycle_q <= {cycle_q[14:0], cycle_q[15]};
    in_ready_o <= |accepts_next;
    out_valid_o <= |done;
    for (int n = 0; n < Pipelines; n++) begin
      if (done[n]) {out_lane_o, out_block_o} <= {lane[n], words[n]};
    end
    if (!rst_ni) {in_ready_o, out_valid_o, cycle_q} <= 1;
  end

  // IDEA has one key length.
  logic unused;
  assign unused = ^{key_bytes_i, key_i[127:0]};
endmodule
