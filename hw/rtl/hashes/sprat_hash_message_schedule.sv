// Provides the four earlier message schedule words from which SHA-1 or SHA-256 computes the next.
//
// A step supplies its word in its cycle 3, and receives the earlier words in its cycle 1. Steps are
// three cycles apart, so these are taps on a delay line. A block that has just entered a stage
// reads them from the previous stage's line, so the 16-word window is never copied.
module sprat_hash_message_schedule
  import sprat_hash_pkg::*;
#(
  parameter int              Rounds = 1,
  // In steps, element 0 smallest.
  parameter logic [3:0][7:0] TapDistances   = {8'd16, 8'd15, 8'd7, 8'd2}
) (
  input  logic         clk_i,
  input  logic         rst_ni,
  input  hash_tokens_t tokens_i [Rounds],
  input  hash_word_t   word_i   [Rounds],
  output hash_word_t   taps_o[Rounds][4]
);
  hash_word_t delayed[Rounds][4];

  for (genvar stage = 0; stage < Rounds; stage++) begin : g_stage
    localparam int Previous = stage == 0 ? 0 : stage - 1;
    localparam int Next = stage == Rounds - 1 ? stage : stage + 1;

    logic shift_enable_q;  // high while this stage or the next holds a block

    always_ff @(posedge clk_i) begin
      shift_enable_q <= 1'b0;
      for (int cycle = 0; cycle < 3; cycle++) begin
        if (tokens_i[stage][cycle].valid || tokens_i[Next][cycle].valid) shift_enable_q <= 1'b1;
      end
    end

    for (genvar tap = 0; tap < 4; tap++) begin : g_tap
      localparam int PreviousTap = tap == 0 ? 0 : tap - 1;
      localparam int Gap =
          int'(TapDistances[tap]) - (tap == 0 ? 0 : int'(TapDistances[PreviousTap]));
      localparam logic [31:0] StepsWithinGap = (1 << Gap) - 1;

      logic just_entered;

      assign just_entered = tokens_i[stage][0].quarter == 2'(stage * 4 / Rounds) &&
                            StepsWithinGap[tokens_i[stage][0].step];

      sprat_hash_delay #(.Cycles(3 * Gap - (tap == 0 ? 3 : 1))) u_delay (
        .clk_i, .rst_ni, .enable_i(shift_enable_q),
        .word_i(tap == 0 ? word_i[stage] : taps_o[stage][PreviousTap]), .word_o(delayed[stage][tap])
      );

      always_ff @(posedge clk_i) begin
        if (tokens_i[stage][0].valid) begin
          taps_o[stage][tap] <= just_entered ? delayed[Previous][tap] : delayed[stage][tap];
        end
      end
    end
  end
endmodule
