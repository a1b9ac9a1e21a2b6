// The subkeys, h's list and its length, for sprat_subkey_writer. Each takes a step of ten cycles.
module sprat_twofish_schedule
  import sprat_loop_pkg::*;
  import sprat_twofish_pkg::*;
(
  input  logic         clk_i,
  input  logic         run_i,
  input  logic         wipe_i,
  input  logic [5:0]   key_bytes_i,
  input  logic [255:0] key_i,
  output logic         valid_o,
  output word_t        word_o
);
  localparam int CycleCount = 10;

  // Shifts one byte into the remainder modulo the Reed-Solomon generator polynomial, whose
  // coefficients are 1, x and x + 1/x, modulo x^8 + x^6 + x^3 + x^2 + 1.
  function automatic word_t update_remainder(word_t remainder, logic [7:0] next);
    logic [7:0] top = remainder[31:24] ^ next;
    logic [7:0] doubled = top << 1 ^ (top[7] ? 8'h4d : '0);
    logic [7:0] combined = doubled ^ top >> 1 ^ (top[0] ? 8'ha6 : '0);
    return remainder << 8 ^ {combined, doubled, combined, top};
  endfunction

  logic [CycleCount-1:0] cycle_q;
  logic [5:0] step_q;
  logic [4:0] position_q;
  logic [7:0] byte_q;
  logic [2:0] length_q;
  logic has_pair_q;
  words_t list_q;
  word_t hashed, even_q, odd_q, remainder_q;

  sprat_twofish_h u_h (
    .clk_i, .valid_i({HCycles{run_i || wipe_i}}), .length_i(length_q), .list_i(list_q),
    .word_i({4{8'(step_q)}}), .word_o(hashed)
  );

  logic [7:0][31:0] words;
  assign words = split_key(key_i);

  always_ff @(posedge clk_i) begin
    valid_o <= 1'b0;
    if (wipe_i) begin
      {step_q, position_q, byte_q, length_q, has_pair_q, list_q} <= '0;
      {even_q, odd_q, remainder_q, word_o} <= '0;
      cycle_q <= 1;
    end else if (run_i) begin
      automatic logic is_list_step = step_q >= 6'(ListIndex);

      cycle_q <= {cycle_q[CycleCount-2:0], cycle_q[CycleCount-1]};
      length_q <= key_bytes_i[5:3];
      for (int n = 0; n < 4; n++) list_q[n] <= step_q[0] ? words[2*n+1] : words[2*n];

      // Two values of h yield two subkeys, at the start of the next step.
      if (has_pair_q && cycle_q[0]) {valid_o, word_o} <= {1'b1, even_q + odd_q};
      if (has_pair_q && cycle_q[1]) {valid_o, word_o} <= {1'b1, rotate_left(word_o + odd_q, 9)};

      // The list is computed from the key in reverse order, eight bytes per word.
      byte_q <= key_i[{~position_q, 3'b0}+:8];
      if (!is_list_step) position_q <= key_bytes_i[4:0] - 1'b1;
      else if (cycle_q[CycleCount-1-:2] == '0) position_q <= position_q - 1'b1;
      remainder_q <= cycle_q[0] ? '0 : update_remainder(remainder_q, byte_q);

      if (cycle_q[CycleCount-1]) begin
        step_q <= step_q + 1'b1;
        has_pair_q <= step_q[0] && !is_list_step;
        {even_q, odd_q} <= {rotate_left(odd_q, 24), rotate_left(hashed, 8)};
        valid_o <= is_list_step;
        word_o <= step_q == 6'(LengthIndex) ? word_t'(length_q) : remainder_q;
      end
    end
  end
endmodule
