// The steps of SHA-1 (FIPS 180-4, section 6.1.2). sprat_hash_stages gives the timing.
module sprat_sha1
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
  localparam int Steps = 80;

  typedef struct packed {hash_word_t e, d, c, b, a;} state_t;

  function automatic hash_word_t compute_root(real radicand);
    return 32'(longint'($floor($sqrt(radicand) * 1073741824.0)));
  endfunction

  localparam hash_word_t [3:0] Roots =
      {compute_root(10.0), compute_root(5.0), compute_root(3.0), compute_root(2.0)};
  localparam state_t Initial = '{
    a: 'h67452301, b: 'hefcdab89, c: 'h98badcfe, d: 'h10325476, e: 'hc3d2e1f0
  };

  function automatic hash_word_t apply_round_function(logic [1:0] quarter, hash_word_t b,
                                                      hash_word_t c, hash_word_t d);
    unique case (quarter)
      2'd0: return choose(b, c, d);
      2'd2: return majority(b, c, d);
      2'd1, 2'd3: return b ^ c ^ d;
    endcase
  endfunction

  hash_tokens_t tokens[Rounds];
  logic [3:0] word[1];
  hash_word_t message[1], scheduled_q[Rounds], taps[Rounds][4];
  hash_word_t [4:0] state[Rounds], next[Rounds];

  assign traits_o = '{
    initial_state: 256'(Initial), little_endian: 1'b0, block_cycles: 7'(Steps / Rounds)
  };
  assign word[0] = tokens[0][0].step[3:0];

  sprat_hash_stages #(.Rounds(Rounds), .Steps(Steps), .Words(5), .ReadPorts(1)) u_stages (
    .*, .tokens_o(tokens), .word_i(word), .message_o(message), .state_o(state), .next_i(next)
  );

  sprat_hash_message_schedule #(
    .Rounds(Rounds), .TapDistances({8'd16, 8'd14, 8'd8, 8'd3})
  ) u_message_schedule (
    .clk_i, .rst_ni, .tokens_i(tokens), .word_i(scheduled_q), .taps_o(taps)
  );

  for (genvar stage = 0; stage < Rounds; stage++) begin : g_stage
    hash_token_t [5:1] token;
    state_t current, shifted_q, delayed_q;
    hash_word_t expanded_q, addend_q, mixed_q, sum_q, total_q;

    assign token = tokens[stage][5:1];
    assign current = state[stage];

    always_ff @(posedge clk_i) begin
      if (token[1].valid) begin
        expanded_q <= rotate_left(
            taps[stage][0] ^ taps[stage][1] ^ taps[stage][2] ^ taps[stage][3], 1);
      end
      if (token[2].valid) begin
        scheduled_q[stage] <= token[2].quarter == 0 && !token[2].step[4] ? message[0] : expanded_q;
      end
      if (token[3].valid) addend_q <= scheduled_q[stage] + Roots[token[3].quarter];
      if (token[4].valid) begin
        mixed_q <= apply_round_function(token[4].quarter, current.b, current.c, current.d);
        sum_q <= current.e + addend_q;
        shifted_q <= '{
          a: rotate_left(current.a, 5), b: current.a, c: rotate_left(current.b, 30),
          d: current.c, e: current.d
        };
      end
      if (token[5].valid) {total_q, delayed_q} <= {mixed_q + sum_q, shifted_q};
    end

    assign next[stage] =
        {delayed_q.e, delayed_q.d, delayed_q.c, delayed_q.b, delayed_q.a + total_q};
  end
endmodule
