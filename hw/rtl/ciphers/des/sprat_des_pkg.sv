// The tables and the round of DES (FIPS 46-3). Tables number bits from 1, starting at the MSB.
package sprat_des_pkg;
  localparam int PassRounds = 16;

  typedef struct packed {logic [31:0] left, right;} halves_t;
  // A key without its parity bits.
  typedef struct packed {logic [27:0] c, d;} key_t;

  // Four rows for each S-box, with column 0 in the most significant digit.
  localparam logic [63:0] SboxRows[32] = '{
    64'he4d12fb83a6c5907, 64'h0f74e2d1a6cb9538, 64'h41e8d62bfc973a50, 64'hfc8249175b3ea06d,
    64'hf18e6b34972dc05a, 64'h3d47f28ec01a69b5, 64'h0e7ba4d158c6932f, 64'hd8a13f42b67c05e9,
    64'ha09e63f51dc7b428, 64'hd709346a285ecbf1, 64'hd6498f30b12c5ae7, 64'h1ad069874fe3b52c,
    64'h7de3069a1285bc4f, 64'hd8b56f03472c1ae9, 64'ha690cb7df13e5284, 64'h3f06a1d8945bc72e,
    64'h2c417ab6853fd0e9, 64'heb2c47d150fa3986, 64'h421bad78f9c5630e, 64'hb8c71e2d6f09a453,
    64'hc1af92680d34e75b, 64'haf427c9561de0b38, 64'h9ef528c3704a1db6, 64'h432c95fabe17608d,
    64'h4b2ef08d3c975a61, 64'hd0b7491ae35c2f86, 64'h14bdc37eaf680592, 64'h6bd814a7950fe23c,
    64'hd2846fb1a93e50c7, 64'h1fd8a374c56b0e92, 64'h7b419ce206adf358, 64'h21e74a8dfc90356b
  };
  localparam int Permutation[32] = '{
    16,  7, 20, 21, 29, 12, 28, 17,  1, 15, 23, 26,  5, 18, 31, 10,
     2,  8, 24, 14, 32, 27,  3,  9, 19, 13, 30,  6, 22, 11,  4, 25
  };
  localparam int PermutedChoice1[56] = '{
    57, 49, 41, 33, 25, 17,  9,  1, 58, 50, 42, 34, 26, 18,
    10,  2, 59, 51, 43, 35, 27, 19, 11,  3, 60, 52, 44, 36,
    63, 55, 47, 39, 31, 23, 15,  7, 62, 54, 46, 38, 30, 22,
    14,  6, 61, 53, 45, 37, 29, 21, 13,  5, 28, 20, 12,  4
  };
  localparam int PermutedChoice2[48] = '{
    14, 17, 11, 24,  1,  5,  3, 28, 15,  6, 21, 10, 23, 19, 12,  4, 26,  8, 16,  7, 27, 20, 13,  2,
    41, 52, 31, 37, 47, 55, 30, 40, 51, 45, 33, 48, 44, 49, 39, 56, 34, 53, 46, 42, 50, 36, 29, 32
  };

  // The initial permutation transposes the block's bytes. This is the source of its bit `n`.
  function automatic logic [5:0] get_initial_source_bit(logic [5:0] n);
    return {~n[2:0], n[4:3], !n[5]};
  endfunction

  function automatic halves_t swap_halves(halves_t halves);
    return {halves.right, halves.left};
  endfunction

  function automatic halves_t apply_initial_permutation(logic [63:0] block);
    for (int n = 0; n < 64; n++)
      apply_initial_permutation[n] = block[get_initial_source_bit(6'(n))];
  endfunction

  function automatic logic [63:0] apply_final_permutation(halves_t halves);
    for (int n = 0; n < 64; n++) apply_final_permutation[get_initial_source_bit(6'(n))] = halves[n];
  endfunction

  function automatic key_t apply_permuted_choice1(logic [63:0] key_bytes);
    for (int n = 0; n < 56; n++) apply_permuted_choice1[55-n] = key_bytes[64-PermutedChoice1[n]];
  endfunction

  // The key rotation between round 0 and `round`: left to encrypt, right to decrypt.
  function automatic int get_total_rotation(int round);
    return 2 * round - int'(round >= 1) - int'(round >= 8) - int'(round >= 15);
  endfunction

  function automatic key_t rotate_key_left(key_t key, int amount);
    return {key.c << amount | key.c >> (28 - amount), key.d << amount | key.d >> (28 - amount)};
  endfunction

  function automatic key_t rotate_key(key_t key, logic decrypt, int amount);
    return decrypt ? rotate_key_left(key, 28 - amount) : rotate_key_left(key, amount);
  endfunction

  // Encryption starts with the key rotated one bit further left than decryption does.
  function automatic logic [47:0] derive_subkey(key_t key, logic decrypt);
    key_t aligned = decrypt ? key : rotate_key_left(key, 1);
    for (int n = 0; n < 48; n++) derive_subkey[47-n] = aligned[56-PermutedChoice2[n]];
  endfunction

  function automatic logic [3:0] apply_sbox(int box, logic [5:0] input_bits);
    logic [3:0] in_row[4];
    for (int row = 0; row < 4; row++)
      in_row[row] = SboxRows[4*box+row][{~input_bits[4:1], 2'b0}+:4];
    return in_row[{input_bits[5], input_bits[0]}];
  endfunction

  function automatic halves_t apply_round(halves_t halves, logic [47:0] subkey);
    logic [33:0] wrapped = {halves.right[0], halves.right, halves.right[31]};
    logic [31:0] sbox_outputs, permuted;
    for (int box = 0; box < 8; box++) begin
      sbox_outputs[31-4*box-:4] = apply_sbox(box, wrapped[33-4*box-:6] ^ subkey[47-6*box-:6]);
    end
    for (int n = 0; n < 32; n++) permuted[31-n] = sbox_outputs[32-Permutation[n]];
    return {halves.right, halves.left ^ permuted};
  endfunction
endpackage
