// The 33 round keys, for sprat_subkey_writer. Each takes four cycles to generate its prekey words,
// while the previous key is output, and 32 cycles to pass through a single S-box.
module sprat_serpent_schedule
  import sprat_loop_pkg::*;
  import sprat_serpent_pkg::*;
(
  input  logic         clk_i,
  input  logic         run_i,
  input  logic         wipe_i,
  input  logic [5:0]   key_bytes_i,
  input  logic [255:0] key_i,
  output logic         valid_o,
  output word_t        word_o
);
  localparam word_t GoldenRatio = 32'h9e3779b9;

  word_t [7:0] prekeys_q;
  words_t slices_q;
  logic [7:0] index_q;
  logic [4:0] bit_q;
  logic [2:0] sbox_index_q;
  logic is_loaded_q, substituting_q;

  word_t sum, next;
  logic [3:0] nibble;

  assign sum =
      prekeys_q[0] ^ prekeys_q[3] ^ prekeys_q[5] ^ prekeys_q[7] ^ GoldenRatio ^ 32'(index_q);
  assign next = rotate_left(sum, 11);
  assign nibble = get_nibble(Boxes[sbox_index_q],
                             {slices_q[3][0], slices_q[2][0], slices_q[1][0], slices_q[0][0]});

  always_ff @(posedge clk_i) begin
    valid_o <= 1'b0;
    if (wipe_i) begin
      {prekeys_q, slices_q, index_q, bit_q, is_loaded_q, substituting_q, word_o} <= '0;
      sbox_index_q <= 4;
    end else if (run_i && !is_loaded_q) begin
      // A short key is padded with a one, and then zeros.
      prekeys_q <= split_key(key_i);
      if (!key_bytes_i[5]) prekeys_q[7:6] <= 64'(key_bytes_i[3]);
      if (!key_bytes_i[5] && !key_bytes_i[3]) prekeys_q[5:4] <= 1;
      is_loaded_q <= 1'b1;
    end else if (run_i && !substituting_q) begin
      prekeys_q <= {next, prekeys_q[7:1]};
      {slices_q, word_o} <= {next, slices_q};
      valid_o <= index_q[7:2] != '0;
      index_q <= index_q + 1'b1;
      if (index_q[1:0] == '1) {substituting_q, sbox_index_q} <= {1'b1, sbox_index_q - 1'b1};
    end else if (run_i) begin
      for (int n = 0; n < 4; n++) slices_q[n] <= {nibble[n], slices_q[n][31:1]};
      bit_q <= bit_q + 1'b1;
      substituting_q <= bit_q != '1;
    end
  end

  logic unused;
  assign unused = ^key_bytes_i;
endmodule
