// The steps of SHA-256 (FIPS 180-4, section 6.2.2). sprat_hash_stages gives the timing.
module sprat_sha256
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

  typedef struct packed {hash_word_t h, g, f, e, d, c, b, a;} state_t;

  function automatic int find_next_prime(int number);
    logic composite = 1'b1;
    find_next_prime = number;
    while (composite) begin
      find_next_prime++;
      composite = 1'b0;
      for (int divisor = 2; divisor * divisor <= find_next_prime; divisor++)
        composite |= find_next_prime % divisor == 0;
    end
  endfunction

  // The first 32 bits of the fractional parts of the primes' square or cube roots.
  function automatic hash_word_t [Steps-1:0] compute_prime_roots(real degree);
    int prime = 1;
    for (int index = 0; index < Steps; index++) begin
      prime = find_next_prime(prime);
      compute_prime_roots[index] =
          32'(longint'($floor(real'(prime) ** (1.0 / degree) * 4294967296.0)));
    end
  endfunction

  localparam hash_word_t [Steps-1:0] CubeRoots = compute_prime_roots(3.0);
  localparam state_t Initial = 256'(compute_prime_roots(2.0));

  // The upper- and lower-case sigma functions of section 4.1.2, by their right rotations and shift.
  function automatic hash_word_t big_sigma(hash_word_t x, int first, int second, int third);
    return rotate_left(x, 32 - first) ^ rotate_left(x, 32 - second) ^ rotate_left(x, 32 - third);
  endfunction

  function automatic hash_word_t small_sigma(hash_word_t x, int first, int second, int shift);
    return rotate_left(x, 32 - first) ^ rotate_left(x, 32 - second) ^ x >> shift;
  endfunction

  hash_tokens_t tokens[Rounds];
  logic [3:0] word[1];
  hash_word_t message[1], scheduled_q[Rounds], taps[Rounds][4];
  hash_word_t [7:0] state[Rounds], next[Rounds];

  assign traits_o = '{
    initial_state: Initial, little_endian: 1'b0, block_cycles: 7'(Steps / Rounds)
  };
  assign word[0] = tokens[0][0].step[3:0];

  sprat_hash_stages #(.Rounds(Rounds), .Steps(Steps), .Words(8), .ReadPorts(1)) u_stages (
    .*, .tokens_o(tokens), .word_i(word), .message_o(message), .state_o(state), .next_i(next)
  );

  sprat_hash_message_schedule #(
    .Rounds(Rounds), .TapDistances({8'd16, 8'd15, 8'd7, 8'd2})
  ) u_message_schedule (
    .clk_i, .rst_ni, .tokens_i(tokens), .word_i(scheduled_q), .taps_o(taps)
  );

  for (genvar stage = 0; stage < Rounds; stage++) begin : g_stage
    hash_token_t [5:1] token;
    state_t current, shifted_q, delayed_q;
    hash_word_t sigma1_sum_q, sigma0_sum_q, root_q, addend_q, sum_q, mixed_q, t1_q;

    assign token = tokens[stage][5:1];
    assign current = state[stage];

    always_ff @(posedge clk_i) begin
      if (token[1].valid) begin
        sigma1_sum_q <= small_sigma(taps[stage][0], 17, 19, 10) + taps[stage][1];
        sigma0_sum_q <= small_sigma(taps[stage][2], 7, 18, 3) + taps[stage][3];
      end
      if (token[2].valid) begin
        scheduled_q[stage] <= token[2].quarter == 0 ? message[0] : sigma1_sum_q + sigma0_sum_q;
        root_q <= CubeRoots[{token[2].quarter, token[2].step[3:0]}];
      end
      if (token[3].valid) addend_q <= scheduled_q[stage] + root_q;
      if (token[4].valid) begin
        sum_q <= current.h + addend_q;
        mixed_q <= big_sigma(current.e, 6, 11, 25) + choose(current.e, current.f, current.g);
        shifted_q <= {current.g, current.f, current.e, current.d, current.c, current.b, current.a,
                      big_sigma(current.a, 2, 13, 22) + majority(current.a, current.b, current.c)};
      end
      if (token[5].valid) {t1_q, delayed_q} <= {sum_q + mixed_q, shifted_q};
    end

    assign next[stage] = {delayed_q.h, delayed_q.g, delayed_q.f, delayed_q.e + t1_q,
                          delayed_q.d, delayed_q.c, delayed_q.b, delayed_q.a + t1_q};
  end
endmodule
