// Counts the steps of every block in a core, and passes each block from stage to stage.
//
// A block spends 3 * `Steps / Rounds` cycles in a stage, and uses every third cycle. Blocks that
// start `Steps / Rounds` cycles apart, which is not a multiple of three, therefore use the three
// time slots in rotation and fill every cycle. A block that starts later waits up to two cycles for
// its time slot in that rotation, so it never collides with another.
module sprat_hash_sequencer
  import sprat_hash_pkg::*;
#(
  parameter int Rounds = 1,
  parameter int Steps  = 64
) (
  input  logic         clk_i,
  input  logic         rst_ni,
  input  logic         start_i,
  input  logic [3:0]   buffer_index_i,  // stable for three cycles after `start_i`
  output hash_tokens_t tokens_o[Rounds]
);
  localparam int BlockCycles = Steps / Rounds;
  localparam logic [4:0] LastStep = 5'(Steps / 4 - 1);
  localparam logic [1:0] QuarterMask = 2'(4 / Rounds - 1);  // the bits that count within a stage

  if (!(Rounds inside {1, 2, 4}) || BlockCycles < 16 || BlockCycles % 3 == 0) begin : g_unsupported
    $error("a hash of %0d steps cannot be built with Rounds = %0d", Steps, Rounds);
  end

  logic [2:0] time_slot_q;  // bit n: the next block's time slot is in n cycles
  logic pending_q, issue;

  assign issue = pending_q && time_slot_q[0];

  always_ff @(posedge clk_i) begin
    pending_q <= start_i || (pending_q && !issue);
    time_slot_q <= issue ? 3'b1 << (BlockCycles - 1) % 3 : {time_slot_q[0], time_slot_q[2:1]};
    if (!rst_ni) {pending_q, time_slot_q} <= {1'b0, 3'b1};
  end

  function automatic hash_token_t advance_token(hash_token_t token);
    advance_token = token;
    advance_token.valid = token.valid && !token.last;
    advance_token.first = 1'b0;
    advance_token.last = token.valid && token.step == LastStep - 1'b1 &&
                         &(token.quarter | ~QuarterMask);
    advance_token.step = token.step == LastStep ? '0 : token.step + 1'b1;
    if (token.step == LastStep) advance_token.quarter = token.quarter + 1'b1;
  endfunction

  for (genvar stage = 0; stage < Rounds; stage++) begin : g_stage
    localparam int Previous = stage == 0 ? 0 : stage - 1;

    hash_token_t token_d;
    logic enter;

    assign enter = stage == 0 ? issue : tokens_o[Previous][2].last;

    always_comb begin
      token_d = advance_token(tokens_o[stage][2]);
      if (enter) begin
        token_d = '{valid: 1'b1, first: 1'b1, default: '0};
        token_d.buffer_index = stage == 0 ? buffer_index_i : tokens_o[Previous][2].buffer_index;
      end
      // With these bits constant, synthesis removes the logic for other stages' quarters.
      token_d.quarter = token_d.quarter & QuarterMask | 2'(stage * 4 / Rounds);
      if (LastStep < 16) token_d.step[4] = 1'b0;
    end

    always_ff @(posedge clk_i) begin
      tokens_o[stage] <= {tokens_o[stage][5:0], token_d};
      if (!rst_ni) begin
        for (int cycle = 0; cycle <= 6; cycle++) begin
          {tokens_o[stage][cycle].valid, tokens_o[stage][cycle].last} <= '0;
        end
      end
    end

`ifndef SYNTHESIS
    always_ff @(posedge clk_i) begin
      if (rst_ni && enter) begin
        assert (!tokens_o[stage][2].valid || tokens_o[stage][2].last)
        else $error("two blocks collide in a stage");
      end
    end
`endif
  end
endmodule
