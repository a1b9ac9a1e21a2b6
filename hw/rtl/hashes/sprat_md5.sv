// The steps of MD5 (RFC 1321, section 3.4). sprat_hash_stages gives the timing.
module sprat_md5
  import sprat_hash_pkg::*;
#(
  parameter int Rounds = 1
) (
  input  logic         clk_i,
  input  logic         rst_ni,
  output hash_traits_t traits_o,

  input  logic         in_valid_i,
  input  logic [3:0]   in_index_i,
  input  hash_job_t    in_job_i,
  input  hash_word_t   in_message_i,
  input  hash_word_t   in_state_i,

  output logic         out_valid_o,
  output hash_result_t out_result_o
);
  localparam int Steps = 64;

  typedef struct packed {hash_word_t d, c, b, a;} state_t;

  function automatic hash_word_t [Steps-1:0] compute_sines();
    for (int step = 0; step < Steps; step++) begin
      real sine = $sin(real'(step + 1));
      compute_sines[step] = 32'(longint'($floor((sine < 0.0 ? -sine : sine) * 4294967296.0)));
    end
  endfunction

  function automatic logic [Steps-1:0][3:0] compute_word_order();
    for (int step = 0; step < 16; step++) begin
      compute_word_order[step]    = 4'(step);
      compute_word_order[16+step] = 4'(5 * step + 1);
      compute_word_order[32+step] = 4'(3 * step + 5);
      compute_word_order[48+step] = 4'(7 * step);
    end
  endfunction

  localparam hash_word_t [Steps-1:0] Sines = compute_sines();
  localparam logic [Steps-1:0][3:0] WordOrder = compute_word_order();
  localparam int Rotations[16] = '{7, 12, 17, 22, 5, 9, 14, 20, 4, 11, 16, 23, 6, 10, 15, 21};
  localparam state_t Initial = '{a: 'h67452301, b: 'hefcdab89, c: 'h98badcfe, d: 'h10325476};

  function automatic hash_word_t apply_round_function(logic [1:0] quarter, hash_word_t b,
                                                      hash_word_t c, hash_word_t d);
    unique case (quarter)
      2'd0: return choose(b, c, d);
      2'd1: return choose(d, b, c);
      2'd2: return b ^ c ^ d;
      2'd3: return c ^ (b | ~d);
    endcase
  endfunction

  // A multiplexer of fixed rotations is smaller and faster than a barrel shifter.
  function automatic hash_word_t rotate_for_step(logic [3:0] rotation_index, hash_word_t word);
    hash_word_t [15:0] rotated;
    for (int index = 0; index < 16; index++) rotated[index] = rotate_left(word, Rotations[index]);
    return rotated[rotation_index];
  endfunction

  hash_tokens_t tokens[Rounds];
  logic [3:0] word[Rounds];
  hash_word_t message[Rounds];
  hash_word_t [3:0] state[Rounds], next[Rounds];

  assign traits_o = '{
    initial_state: 256'(Initial), little_endian: 1'b1, block_cycles: 7'(Steps / Rounds)
  };

  sprat_hash_stages #(.Rounds(Rounds), .Steps(Steps), .Words(4), .ReadPorts(Rounds)) u_stages (
    .*, .tokens_o(tokens), .word_i(word), .message_o(message), .state_o(state), .next_i(next)
  );

  for (genvar stage = 0; stage < Rounds; stage++) begin : g_stage
    hash_token_t [5:2] token;
    state_t current, shifted_q, delayed_q;
    hash_word_t message_q, sine_q, addend_q, mixed_q, sum_q, rotated_q;

    assign token = tokens[stage][5:2];
    assign current = state[stage];
    assign word[stage] = WordOrder[{tokens[stage][0].quarter, tokens[stage][0].step[3:0]}];

    always_ff @(posedge clk_i) begin
      if (token[2].valid) begin
        message_q <= message[stage];
        sine_q <= Sines[{token[2].quarter, token[2].step[3:0]}];
      end
      if (token[3].valid) addend_q <= message_q + sine_q;
      if (token[4].valid) begin
        mixed_q <= apply_round_function(token[4].quarter, current.b, current.c, current.d);
        sum_q <= current.a + addend_q;
        shifted_q <= '{a: current.d, b: current.b, c: current.b, d: current.c};
      end
      if (token[5].valid) begin
        rotated_q <= rotate_for_step({token[5].quarter, token[5].step[1:0]}, mixed_q + sum_q);
        delayed_q <= shifted_q;
      end
    end

    assign next[stage] = {delayed_q.d, delayed_q.c, delayed_q.b + rotated_q, delayed_q.a};
  end
endmodule
