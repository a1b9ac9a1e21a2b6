// DES and 3DES (EDE), with the ports of sprat_cipher_core.
//
// The instantiated rounds form a ring of stages, each of which holds a block. A block recirculates
// until it has completed its passes of 16 rounds: three, or one for a single key in a ring of at
// most 16 rounds. The key of a pass is read once and is pipelined with the block. It is rotated
// only between iterations; within an iteration, rotation is wiring. A block's metadata runs one
// cycle ahead of it, which hides the latency of the key RAM.
module sprat_des
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
  import sprat_des_pkg::*;
#(
  parameter int Rounds         = 1,  // 1, 2, 4, 8, 16 or 48
  parameter int RoundsPerCycle = 1   // divides both Rounds and 16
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
  localparam int Stages = Rounds / RoundsPerCycle;
  localparam bit Unrolled = Rounds == 3 * PassRounds;
  localparam int IterationRounds = Unrolled ? PassRounds : Rounds;
  localparam int IterationStages = IterationRounds / RoundsPerCycle;
  localparam int Iterations = PassRounds / IterationRounds;  // per pass

  if (PassRounds % IterationRounds != 0
      || IterationRounds % RoundsPerCycle != 0) begin : g_bad_rounds
    $error("Rounds must be 48 or divide 16, and RoundsPerCycle must divide both Rounds and 16");
  end

  typedef logic [3:0] iteration_t;
  localparam iteration_t LastIteration = iteration_t'(Iterations - 1);

  typedef struct packed {
    lane_t      lane;
    slot_t      slot;
    logic       decrypt;
    logic       triple;
    logic [1:0] pass;
    iteration_t iteration;
  } metadata_t;

  typedef struct packed {
    halves_t    halves;
    key_t       key;
    logic       decrypt;  // of this pass
    iteration_t iteration;
  } stage_t;

  function automatic int get_partial_rotation(int iteration, int rounds);
    return get_total_rotation(iteration * IterationRounds + rounds)
        - get_total_rotation(iteration * IterationRounds);
  endfunction

  // The key after the first `rounds` rounds of an iteration. In any iteration it has rotated by
  // `max_rotation` bits or one less, so this is a 4-way multiplexer rather than a shifter.
  function automatic key_t advance_key(int rounds, key_t key, logic decrypt, iteration_t iteration);
    int max_rotation = 0;
    logic [15:0] is_short = '0;
    for (int n = 0; n < Iterations; n++) begin
      if (n * IterationRounds + rounds < PassRounds
          && get_partial_rotation(n, rounds) > max_rotation) begin
        max_rotation = get_partial_rotation(n, rounds);
      end
    end
    for (int n = 0; n < Iterations; n++)
      is_short[n] = get_partial_rotation(n, rounds) == max_rotation - 1;
    return is_short[iteration] ? rotate_key(key, decrypt, max_rotation - 1)
        : rotate_key(key, decrypt, max_rotation);
  endfunction

  function automatic halves_t apply_stage(int stage_index, stage_t stage);
    apply_stage = stage.halves;
    for (int n = 0; n < RoundsPerCycle; n++) begin
      key_t key =
          advance_key(stage_index * RoundsPerCycle + n, stage.key, stage.decrypt, stage.iteration);
      apply_stage = apply_round(apply_stage, derive_subkey(key, stage.decrypt));
    end
  endfunction

  function automatic metadata_t advance_iteration(metadata_t metadata);
    advance_iteration = metadata;
    advance_iteration.iteration = (metadata.iteration + 1'b1) & LastIteration;
    if (metadata.iteration == LastIteration) advance_iteration.pass = metadata.pass + 1'b1;
  endfunction

  logic key_write, key_is_triple;
  logic [1:0] key_index;
  key_t written_key;
  logic slot_is_triple[Slots];

  assign key_is_triple = key_bytes_i == 24 && !key_erase_i;

  sprat_des_key_writer u_key_writer (
    .clk_i, .rst_ni, .start_i(key_start_i), .erase_i(key_erase_i), .triple_i(key_is_triple),
    .key_i(key_i[255-:192]), .done_o(key_done_o),
    .write_o(key_write), .index_o(key_index), .key_o(written_key)
  );

  logic [Stages-1:0] load_q;  // bit n: stage n loads the block for its metadata in this cycle
  logic recirculate, exit_valid_q;
  metadata_t last_metadata;
  halves_t input_halves_q;
  lane_t exit_lane_q;

  assign last_metadata = g_stage[Stages-1].metadata_q;
  assign recirculate = !Unrolled && load_q[Stages-1]
      && (last_metadata.iteration != LastIteration
          || (last_metadata.triple && !last_metadata.pass[1]));
  assign in_ready_o = !recirculate;

  for (genvar n = 0; n < Stages; n++) begin : g_stage
    localparam int Previous = (n + Stages - 1) % Stages;
    localparam int PreviousIndex = Previous % IterationStages;

    logic load_d;
    metadata_t metadata_d, metadata_q;
    stage_t stage_q;

    assign load_d = n == 0 ? in_valid_i || recirculate : load_q[Previous];

    always_ff @(posedge clk_i) begin
      load_q[n] <= load_d && rst_ni;
      if (load_d) metadata_q <= metadata_d;
    end

    if (n % IterationStages == 0) begin : g_first_stage
      key_t stored_key;

      always_comb begin
        metadata_d = advance_iteration(g_stage[Previous].metadata_q);
        if (n == 0 && !recirculate) begin
          metadata_d = '{lane: in_lane_i, slot: in_slot_i, decrypt: in_decrypt_i,
                         triple: slot_is_triple[in_slot_i], default: '0};
        end
        if (Unrolled) metadata_d.pass = 2'(n / IterationStages);
      end

      // Decryption takes the three keys in the opposite order.
      sprat_ram #(.Width($bits(key_t)), .Depth(4 * Slots)) u_keys (
        .clk_i,
        .write_i(key_write), .write_address_i({key_slot_i, key_index}), .write_data_i(written_key),
        .read_i(load_d),
        .read_address_i(
        {metadata_d.slot, metadata_d.decrypt ? 2'd2 - metadata_d.pass : metadata_d.pass}),
        .read_data_o(stored_key)
      );

      always_ff @(posedge clk_i) begin
        if (load_q[n]) begin
          automatic stage_t previous = g_stage[Previous].stage_q;
          automatic halves_t halves = apply_stage(PreviousIndex, previous);
          stage_q.decrypt <= metadata_q.decrypt ^ metadata_q.pass[0];
          stage_q.iteration <= metadata_q.iteration;
          if (Iterations == 1 || metadata_q.iteration == '0) begin
            // Between passes the final and initial permutations cancel, and leave only the swap.
            stage_q.halves <=
                n == 0 && metadata_q.pass == '0 ? input_halves_q : swap_halves(halves);
            stage_q.key <= stored_key;
          end else begin
            stage_q.halves <= halves;
            stage_q.key <=
                advance_key(IterationRounds, previous.key, previous.decrypt, previous.iteration);
          end
        end
      end
    end else begin : g_later_stage
      assign metadata_d = g_stage[Previous].metadata_q;

      always_ff @(posedge clk_i) begin
        if (load_q[n]) begin
          stage_q <= g_stage[Previous].stage_q;
          stage_q.halves <= apply_stage(PreviousIndex, g_stage[Previous].stage_q);
        end
      end
    end
  end

  always_ff @(posedge clk_i) begin
    if (key_write) slot_is_triple[key_slot_i] <= key_is_triple;
    if (in_valid_i) input_halves_q <= apply_initial_permutation(in_block_i);
    exit_valid_q <= load_q[Stages-1] && !recirculate;
    exit_lane_q <= last_metadata.lane;
    out_valid_o <= exit_valid_q;
    if (exit_valid_q) begin
      out_lane_o <= exit_lane_q;
      out_block_o <= apply_final_permutation(
          swap_halves(apply_stage(IterationStages - 1, g_stage[Stages-1].stage_q)));
    end
    if (!rst_ni) {exit_valid_q, out_valid_o} <= '0;
  end

  logic unused;
  assign unused = ^{key_i[63:0], last_metadata};

`ifndef SYNTHESIS
  always_ff @(posedge clk_i) begin
    if (rst_ni && key_start_i) begin
      assert (load_q == '0) else $error("key operation while a block is in flight");
      assert (key_erase_i || key_bytes_i inside {8, 24})
          else $error("DES key_bytes_i must be 8 or 24");
    end
  end
`endif
endmodule
