// The 44 subkeys, for sprat_subkey_writer: three passes over them, of which the last is sent.
module sprat_rc6_schedule
  import sprat_loop_pkg::*;
(
  input  logic         clk_i,
  input  logic         run_i,
  input  logic         wipe_i,
  input  logic [5:0]   key_bytes_i,
  input  logic [255:0] key_i,
  output logic         valid_o,
  output word_t        word_o
);
  localparam int Subkeys = 44;
  localparam word_t E = 32'hb7e15163, GoldenRatio = 32'h9e3779b9;

  // Both arrays are shift registers, with their newest word, A or B, in element 0.
  word_t [Subkeys-1:0] s_q;
  word_t [7:0] l_q;
  word_t magic_q, sum_q, term_q;
  logic [4:0] cycle_q;
  logic [5:0] index_q;
  logic [1:0] pass_q;
  logic loads_key_q;

  assign word_o = s_q[0];

  logic [7:0][31:0] words;
  assign words = split_key(key_i);

  always_ff @(posedge clk_i) begin
    valid_o <= 1'b0;
    if (wipe_i) begin
      {s_q, l_q, sum_q, term_q, index_q, pass_q} <= '0;
      {magic_q, cycle_q, loads_key_q} <= {E, 5'd1, 1'b1};
    end else if (run_i) begin
      cycle_q <= {cycle_q[3:0], cycle_q[4]};
      sum_q <= s_q[0] + l_q[0];
      if (cycle_q[0]) term_q <= pass_q == 0 ? magic_q : s_q[Subkeys-1];
      if (cycle_q[1]) begin
        s_q <= {s_q[Subkeys-2:0], rotate_left(term_q + sum_q, 3)};
        valid_o <= pass_q[1];
        if (loads_key_q) term_q <= words[index_q[2:0]];
        else term_q <= key_bytes_i[5] ? l_q[7] : key_bytes_i[3] ? l_q[5] : l_q[3];
      end
      if (cycle_q[3]) term_q <= term_q + sum_q;
      if (cycle_q[4]) begin
        l_q <= {l_q[6:0], rotate_left(term_q, sum_q[4:0])};
        magic_q <= magic_q + GoldenRatio;
        if (index_q[2:0] == {key_bytes_i[4:3] - 1'b1, 1'b1}) loads_key_q <= 1'b0;
        if (index_q == 6'(Subkeys - 1)) {index_q, pass_q} <= {6'd0, pass_q + 1'b1};
        else index_q <= index_q + 1'b1;
      end
    end
  end

  logic unused;
  assign unused = ^key_bytes_i[2:0];
endmodule
