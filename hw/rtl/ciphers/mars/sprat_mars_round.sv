// Any of MARS's 32 rounds, in nine cycles. The first word is the source. Each round type updates
// each target word by at most one XOR and one addition, so the types differ only in their operands.
module sprat_mars_round
  import sprat_loop_pkg::*;
  import sprat_mars_sbox_pkg::*;
(
  input  logic        clk_i,
  input  logic  [8:0] valid_i,       // bit n: `words_i` was valid n cycles ago
  input  metadata_t   metadata_i,    // one cycle before `words_i`
  input  word_t [1:0] round_keys_i,  // one cycle after `words_i`
  input  words_t      words_i,
  output words_t      words_o
);
  typedef struct packed {
    logic forwards;
    logic backwards;
    logic inverse_keyed;  // a keyed round, decrypting
    logic left_to_b;      // in a block's first eight keyed rounds
    logic with_b;         // mixing also adds or subtracts this word to the source
    logic with_d;
  } control_t;

  function automatic control_t decode_round(logic [4:0] iteration, logic decrypt);
    logic [4:0] step = iteration ^ {5{decrypt}};
    logic unused_bit = step[2];
    logic forwards = step[4:3] == 0, backwards = step[4:3] == 3;
    logic has_extra_term = forwards ? !step[1] : backwards && step[1];
    return '{
      forwards: forwards,
      backwards: backwards,
      inverse_keyed: decrypt && !forwards && !backwards,
      left_to_b: !step[4],
      with_b: has_extra_term && step[0],
      with_d: has_extra_term && !step[0]
    };
  endfunction

  control_t [8:0] control_q;
  word_t source_q[1:8], sum_q[2:4], product, lookup_data[4];
  word_t first_q[5:6], left_q[5:6], middle_q[5:6], right_q[5:6];
  word_t [3:1] target_words, targets_q, terms_q, updated_q;
  word_t d_xor_q;
  logic [8:0] index_q;
  logic subtracts_q;

  // The first lookup also serves the keyed rounds, and is needed earlier than the others.
  sprat_rom #(.Depth(512), .Words(Sbox)) u_first (
    .clk_i, .read_i(valid_i[2]), .address_i(index_q), .word_o(lookup_data[0])
  );
  for (genvar n = 1; n < 4; n++) begin : g_sbox
    sprat_rom #(.Depth(512), .Words(Sbox)) u_sbox (
      .clk_i, .read_i(valid_i[4]),
      .address_i({1'(n) ^ control_q[4].backwards, source_q[4][8*n+:8]}), .word_o(lookup_data[n])
    );
  end
  sprat_word_multiplier u_multiplier (
    .clk_i, .valid_i(valid_i[1+:MultiplyCycles]), .a_i(rotate_left(source_q[1], 13)),
    .b_i(round_keys_i[1]), .product_o(product)
  );
  sprat_delay #(.Width(96), .Cycles(6)) u_target_words (
    .clk_i, .valid_i(valid_i[5:0]), .data_i(words_i[3:1]), .data_o(target_words)
  );

  always_ff @(posedge clk_i) begin
    control_q <= {control_q[7:0], decode_round(metadata_i.iteration, metadata_i.decrypt)};
    for (int n = 1; n < 7; n++) if (valid_i[n]) source_q[n+1] <= source_q[n];

    if (valid_i[0]) begin
      automatic word_t extra_term =
          control_q[0].with_b ? words_i[1] : control_q[0].with_d ? words_i[3] : '0;
      source_q[1] <= control_q[0].inverse_keyed ? rotate_left(words_i[0], 19) :
                     words_i[0] - (control_q[0].backwards ? extra_term : '0);
    end

    // The E-function.
    if (valid_i[1]) begin
      automatic word_t sum = source_q[1] + round_keys_i[0];
      sum_q[2] <= sum;
      index_q <= control_q[1].forwards || control_q[1].backwards ?
                 {control_q[1].backwards, source_q[1][7:0]} : sum[8:0];
    end
    if (valid_i[2]) sum_q[3] <= sum_q[2];
    if (valid_i[3]) sum_q[4] <= sum_q[3];
    if (valid_i[4]) begin
      first_q[5] <= lookup_data[0];
      left_q[5] <= lookup_data[0] ^ rotate_left(product, 5) ^ rotate_left(product, 10);
      middle_q[5] <= rotate_left(sum_q[4], product[31:27]);
      right_q[5] <= rotate_left(product, 10);
    end
    if (valid_i[5]) begin
      {first_q[6], middle_q[6], right_q[6]} <= {first_q[5], middle_q[5], right_q[5]};
      left_q[6] <= rotate_left(left_q[5], right_q[5][4:0]);
    end

    // Word 1 is XORed before its addition, and word 3 after.
    if (valid_i[6]) begin
      automatic word_t b_xor, d_xor;
      automatic word_t [3:1] terms;
      if (control_q[6].forwards) begin
        {b_xor, terms, d_xor} = {first_q[6], 32'b0, lookup_data[2], lookup_data[1], lookup_data[3]};
      end else if (control_q[6].backwards) begin
        {b_xor, terms, d_xor} = {first_q[6], lookup_data[2], lookup_data[3], 32'b0, lookup_data[1]};
      end else if (control_q[6].left_to_b) begin
        {b_xor, terms, d_xor} = {64'b0, middle_q[6], left_q[6], right_q[6]};
      end else begin
        {b_xor, terms, d_xor} = {right_q[6], left_q[6], middle_q[6], 64'b0};
      end
      targets_q <= {target_words[3:2], target_words[1] ^ b_xor};
      {terms_q, d_xor_q} <= {terms, d_xor};
      subtracts_q <= control_q[6].backwards || control_q[6].inverse_keyed;
    end
    if (valid_i[7]) begin
      for (int n = 1; n < 4; n++) begin
        updated_q[n] <= add_or_subtract(targets_q[n], terms_q[n], subtracts_q) ^
                        (n == 3 ? d_xor_q : '0);
      end
      source_q[8] <= control_q[7].forwards ? rotate_left(source_q[7], 8) :
                     control_q[7].backwards ? rotate_left(source_q[7], 24) :
                     control_q[7].inverse_keyed ? source_q[7] : rotate_left(source_q[7], 13);
    end
    if (valid_i[8]) begin
      automatic word_t extra_term = control_q[8].with_b ? updated_q[1] :
                                    control_q[8].with_d ? updated_q[3] : '0;
      words_o <= {source_q[8] + (control_q[8].forwards ? extra_term : '0), updated_q};
    end
  end

  logic unused;
  assign unused = ^{metadata_i, control_q[8]};
endmodule
