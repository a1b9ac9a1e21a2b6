// A fully unrolled IDEA pipeline. It accepts a block with `cycle_i[15]`, and has no enable: without
// a valid block, it processes whatever its inputs hold.
module sprat_idea_serial_pipeline
  import sprat_pkg::*;
  import sprat_idea_pkg::*;
  import sprat_idea_serial_pkg::*;
(
  input  logic          clk_i,
  input  logic          rst_ni,
  input  subkey_write_t write_i,
  input  logic [15:0]   cycle_i,

  input  logic          valid_i,
  input  lane_t         lane_i,
  input  slot_t         slot_i,
  input  logic          decrypt_i,
  input  words_t        words_i,

  output logic          valid_o,
  output lane_t         lane_o,
  output words_t        words_o
);
  // The first layer waits for its subkeys.
  localparam int FirstCycle = -get_request_cycle(Addends);
  localparam int DoneCycle = FirstCycle + CipherRounds * RoundCycles + ProductCycles + 16;
  localparam int Frames = DoneCycle / 16;

  // Element n is the block that was accepted 16 n to 16 n + 15 cycles ago.
  logic [Frames:0] valid_q;
  lane_t [Frames:0] lane_q;
  key_select_t [Frames:0] key_select_q;

  logic [3:0][15:0] in_q, out_q;
  serial_words_t serial_words[CipherRounds+2];

  for (genvar n = 0; n < 4; n++) begin : g_word
    sprat_idea_serial_delay #(.Cycles(FirstCycle)) u_wait (
      .clk_i, .bit_i(in_q[n][0]), .bit_o(serial_words[0][n])
    );
  end

  for (genvar n = 0; n <= CipherRounds; n++) begin : g_layer
    localparam int StartCycle = FirstCycle + n * RoundCycles;

    subkey_write_t write_q;
    key_select_t [3:0] key_selects;

    // The RAMs are too far apart for one register to drive them all.
    if (n == 0) begin : g_first
      always_ff @(posedge clk_i) write_q <= write_i;
    end else begin : g_later
      always_ff @(posedge clk_i) write_q <= g_layer[n-1].write_q;
    end

    for (genvar request = 0; request < 4; request++) begin : g_request
      localparam int Frame = (StartCycle + get_request_cycle(request)) / 16;
      assign key_selects[request] = key_select_q[Frame < Frames ? Frame : Frames];
    end

    sprat_idea_serial_layer #(.Layer(n)) u_layer (
      .clk_i, .write_i(write_q), .cycle_i(delay_cycle_mask(cycle_i, StartCycle)),
      .key_selects_i(key_selects), .serial_words_i(serial_words[n]),
      .serial_words_o(serial_words[n+1])
    );
  end

  assign {lane_o, words_o} = {lane_q[Frames], out_q};

  always_ff @(posedge clk_i) begin
    for (int n = 0; n < 4; n++) begin
      in_q[n] <= cycle_i[15] ? words_i[16*n+:16] : in_q[n] >> 1;
      out_q[n] <= {serial_words[CipherRounds+1][n], out_q[n][15:1]};
    end
    if (cycle_i[15]) begin
      valid_q <= {valid_q[Frames-1:0], valid_i};
      lane_q <= {lane_q[Frames-1:0], lane_i};
      key_select_q <= {key_select_q[Frames-1:0], decrypt_i, slot_i};
    end
    valid_o <= cycle_i[(DoneCycle-1)%16] && valid_q[(DoneCycle-1)/16];
    if (!rst_ni) {valid_q, valid_o} <= '0;
  end
endmodule
