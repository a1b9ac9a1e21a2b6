// One round in three cycles: round key, S-boxes, linear transform; or their inverses in reverse
// order.
module sprat_serpent_round
  import sprat_loop_pkg::*;
  import sprat_serpent_pkg::*;
#(
  parameter int Rounds = 1,      // per iteration
  parameter int RoundIndex  = 0  // within the iteration
) (
  input  logic            clk_i,
  input  logic    [2:0]   valid_i,  // element n: `words_i` was valid n cycles ago
  input  metadata_t [2:0] metadata_i,
  input  words_t          round_key_i,
  input  words_t          words_i,
  output words_t          words_o
);
  // The S-boxes that this round instance uses, indexed by direction and then by iteration.
  localparam int TableCount = 8 / Rounds;

  typedef logic [2*TableCount*64-1:0] tables_t;

  function automatic tables_t compute_tables();
    compute_tables = '0;
    for (int iteration = 0; iteration < TableCount; iteration++) begin
      for (int n = 0; n < 16; n++) begin
        int inverse_index = int'(get_nibble(Boxes[iteration*Rounds+Rounds-1-RoundIndex], 4'(n)));
        compute_tables[64*iteration+4*n+:4] = get_nibble(Boxes[iteration*Rounds+RoundIndex], 4'(n));
        compute_tables[64*(TableCount+iteration)+4*inverse_index+:4] = 4'(n);
      end
    end
  endfunction
  localparam tables_t Tables = compute_tables();

  function automatic words_t apply_sbox(words_t x, logic [$clog2(2*TableCount)-1:0] table_index);
    for (int n = 0; n < 32; n++) begin
      logic [3:0] nibble = Tables[{table_index, x[3][n], x[2][n], x[1][n], x[0][n], 2'b0}+:4];
      for (int word = 0; word < 4; word++) apply_sbox[word][n] = nibble[word];
    end
  endfunction

  function automatic words_t apply_linear_transform(words_t words);
    word_t a = rotate_left(words[0], 13), c = rotate_left(words[2], 3);
    word_t b = rotate_left(words[1] ^ a ^ c, 1), d = rotate_left(words[3] ^ c ^ a << 3, 7);
    return {d, rotate_left(c ^ d ^ b << 7, 22), b, rotate_left(a ^ b ^ d, 5)};
  endfunction

  function automatic words_t apply_inverse_transform(words_t words);
    word_t a = rotate_left(words[0], 27) ^ words[1] ^ words[3];
    word_t c = rotate_left(words[2], 10) ^ words[3] ^ words[1] << 7;
    word_t b = rotate_left(words[1], 31) ^ a ^ c, d = rotate_left(words[3], 25) ^ c ^ a << 3;
    return {d, rotate_left(c, 29), b, rotate_left(a, 19)};
  endfunction

  words_t sbox_input_q, sbox_output_q, key_q[2];
  logic [$clog2(2*TableCount)-1:0] table_index_q;

  // The cipher's last round has no linear transform.
  always_ff @(posedge clk_i) begin
    if (valid_i[0]) begin
      if (!metadata_i[0].decrypt) sbox_input_q <= words_i ^ round_key_i;
      else if (RoundIndex == 0 && metadata_i[0].is_first) sbox_input_q <= words_i;
      else sbox_input_q <= apply_inverse_transform(words_i);
      key_q[0] <= round_key_i;
      table_index_q <= $bits(table_index_q)'(metadata_i[0].iteration);
      table_index_q[$bits(table_index_q)-1] <= metadata_i[0].decrypt;
    end
    if (valid_i[1])
      {sbox_output_q, key_q[1]} <= {apply_sbox(sbox_input_q, table_index_q), key_q[0]};
    if (valid_i[2]) begin
      if (metadata_i[2].decrypt) words_o <= sbox_output_q ^ key_q[1];
      else if (RoundIndex == Rounds - 1 && metadata_i[2].is_last) words_o <= sbox_output_q;
      else words_o <= apply_linear_transform(sbox_output_q);
    end
  end

  logic unused;
  assign unused = ^metadata_i;
endmodule
