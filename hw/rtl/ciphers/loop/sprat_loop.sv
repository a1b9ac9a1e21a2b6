// Recirculates blocks through a core's pipeline for `Iterations` iterations. Every stage can hold a
// block, each with its own slot and direction, so a key change costs no cycles.
//
// Element n of `valid_o` and `metadata_o` is the block whose metadata was issued n cycles ago. The
// metadata runs ahead of the block, to cover the subkey lookup latency. The core has one cycle to
// prepare a new block, `Cycles` for an iteration, and one cycle to finish an exiting block.
module sprat_loop
  import sprat_pkg::*;
  import sprat_loop_pkg::*;
#(
  parameter  int Bits     = 128,
  parameter  int Cycles   = 1,
  parameter  int Iterations     = 2,
  localparam int LoopOutCycle = LoopInCycle + Cycles
) (
  input  logic                       clk_i,
  input  logic                       rst_ni,

  input  logic                       in_valid_i,
  output logic                       in_ready_o,
  input  lane_t                      in_lane_i,
  input  slot_t                      in_slot_i,
  input  logic                       in_decrypt_i,
  input  logic [Bits-1:0]            in_block_i,

  output logic    [LoopOutCycle:0]   valid_o,
  output metadata_t [LoopOutCycle:0] metadata_o,

  output logic                       input_valid_o,
  output logic [Bits-1:0]            input_block_o,  // valid at InputCycle
  input  logic [Bits-1:0]            prepared_i,     // one cycle later
  output logic [Bits-1:0]            loop_in_o,      // valid at LoopInCycle
  input  logic [Bits-1:0]            loop_out_i,     // valid at LoopOutCycle
  output logic                       exit_valid_o,

  output logic                       out_valid_o,
  output lane_t                      out_lane_o
);
  localparam logic [4:0] LastIteration = 5'(Iterations - 1);

  if (Iterations < 2 || Iterations > 32) begin : g_bad_iterations
    $error("Iterations must be 2 to 32");
  end

  logic recirculate_q;
  logic [InputCycle:0] new_q;

  assign in_ready_o = !recirculate_q;
  assign input_valid_o = new_q[InputCycle];

  sprat_delay #(.Width(Bits), .Cycles(InputCycle + 1)) u_new (
    .clk_i, .valid_i({new_q[InputCycle-1:0], in_valid_i}), .data_i(in_block_i),
    .data_o(input_block_o)
  );

  always_ff @(posedge clk_i) begin
    valid_o <= {valid_o[LoopOutCycle-1:0], recirculate_q || in_valid_i};
    new_q <= {new_q[InputCycle-1:0], in_valid_i && in_ready_o};
    recirculate_q <= valid_o[Cycles-1] && !metadata_o[Cycles-1].is_last;
    exit_valid_o <= valid_o[LoopOutCycle-1] && metadata_o[LoopOutCycle-1].is_last;
    out_valid_o <= exit_valid_o;

    metadata_o[LoopOutCycle:1] <= metadata_o[LoopOutCycle-1:0];
    if (recirculate_q) begin
      automatic metadata_t previous = metadata_o[Cycles];
      metadata_o[0] <= select_step(previous,
          previous.decrypt ? previous.iteration - 1'b1 : previous.iteration + 1'b1);
      metadata_o[0].is_first <= 1'b0;
      metadata_o[0].is_last <= previous.iteration == (previous.decrypt ? 1 : LastIteration - 1'b1);
    end else if (in_valid_i) begin
      metadata_o[0] <= '{lane: in_lane_i, slot: in_slot_i, decrypt: in_decrypt_i,
                       iteration: in_decrypt_i ? LastIteration : '0, is_first: 1'b1, is_last: 1'b0};
    end
    if (valid_o[LoopInCycle-1])
      loop_in_o <= metadata_o[LoopInCycle-1].is_first ? prepared_i : loop_out_i;
    if (exit_valid_o) out_lane_o <= metadata_o[LoopOutCycle].lane;

    if (!rst_ni) {valid_o, new_q, recirculate_q, exit_valid_o, out_valid_o} <= '0;
  end
endmodule
