// The control and storage of a hash core, without its arithmetic: input, stages and output.
//
// A block passes through `Rounds` stages, each of which iterates over its share of the steps. The
// loop latency is three cycles, so a stage interleaves three blocks. The cycles of a step are:
//
//   0  the core drives a message word index on `word_i`
//   2  that word is valid on `message_o`
//   4  the working variables are valid on `state_o`
//   6  the core drives their new values on `next_i`; this is cycle 3 of the next step
//
// Message word n may be read from step n onward. Word 0 of a state is in the low bits.
module sprat_hash_stages
  import sprat_hash_pkg::*;
#(
  parameter int Rounds  = 1,
  parameter int Steps   = 64,
  parameter int Words   = 4,   // of the state
  parameter int ReadPorts = 1  // number of stages, from stage 0, that read the message
) (
  input  logic                   clk_i,
  input  logic                   rst_ni,

  input  logic                   in_valid_i,
  input  logic [3:0]             in_index_i,
  input  hash_job_t              in_job_i,
  input  hash_word_t             in_message_i,
  input  hash_word_t             in_state_i,

  output hash_tokens_t           tokens_o [Rounds],
  input  logic [3:0]             word_i   [ReadPorts],
  output hash_word_t             message_o[ReadPorts],
  output hash_word_t [Words-1:0] state_o  [Rounds],
  input  hash_word_t [Words-1:0] next_i   [Rounds],

  output logic                   out_valid_o,
  output hash_result_t           out_result_o
);
  localparam int BufferCount = 16;  // exceeds the blocks in four stages plus those being input

  hash_word_t [Words-1:0] input_state_q, output_state_q;
  logic [3:0] buffer_index_q;
  logic [2:0] out_index_q;
  logic loading_state_q;  // the state is not yet complete
  logic state_loaded, finished, out_last;
  hash_job_t out_job;

  assign state_loaded  = in_valid_i && in_index_i == 4'(Words - 1);
  assign finished = tokens_o[Rounds-1][6].last;
  assign out_last = out_index_q == 3'(Words - 1);
  assign out_result_o =
      '{job: out_job, index: out_index_q, last: out_last, word: output_state_q[0]};

  sprat_hash_sequencer #(.Rounds(Rounds), .Steps(Steps)) u_sequencer (
    .clk_i, .rst_ni, .start_i(state_loaded), .buffer_index_i(buffer_index_q), .tokens_o
  );

  sprat_fifo #(.Width($bits(hash_job_t)), .Depth(BufferCount)) u_jobs (
    .clk_i, .rst_ni,
    .in_valid_i(in_valid_i && in_index_i == '0), .in_data_i(in_job_i),
    .out_valid_o(), .out_ready_i(out_valid_o && out_last), .out_data_o(out_job)
  );

  for (genvar stage = 0; stage < ReadPorts; stage++) begin : g_reader
    sprat_pipelined_ram #(.Width(32), .Depth(16 * BufferCount)) u_message (
      .clk_i,
      .write_i(in_valid_i), .write_address_i({buffer_index_q, in_index_i}),
      .write_data_i(in_message_i), .read_i(tokens_o[stage][0].valid),
      .read_address_i({tokens_o[stage][0].buffer_index, word_i[stage]}),
      .read_data_o(message_o[stage])
    );
  end

  for (genvar stage = 0; stage < Rounds; stage++) begin : g_stage
    localparam int Previous = stage == 0 ? 0 : stage - 1;

    always_ff @(posedge clk_i) begin
      if (tokens_o[stage][3].valid) begin
        if (!tokens_o[stage][3].first) state_o[stage] <= next_i[stage];
        else state_o[stage] <= stage == 0 ? input_state_q : next_i[Previous];
      end
    end
  end

  always_ff @(posedge clk_i) begin
    if (in_valid_i) begin
      if (loading_state_q) input_state_q <= {in_state_i, input_state_q[Words-1:1]};
      if (state_loaded) loading_state_q <= 1'b0;
      if (in_index_i == '1) {buffer_index_q, loading_state_q} <= {buffer_index_q + 1'b1, 1'b1};
    end

    if (finished) begin
      {out_valid_o, out_index_q, output_state_q} <= {1'b1, 3'd0, next_i[Rounds-1]};
    end else if (out_valid_o) begin
      {out_valid_o, out_index_q} <= {!out_last, out_index_q + 1'b1};
      output_state_q[Words-2:0] <= output_state_q[Words-1:1];
    end

    if (!rst_ni) {loading_state_q, buffer_index_q, out_valid_o} <= {1'b1, 4'd0, 1'b0};
  end
endmodule
