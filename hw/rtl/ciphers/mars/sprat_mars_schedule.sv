// The 40 subkeys, for sprat_subkey_writer. The 15-word table T is a shift register, with the
// current word in element 0. It shifts every third cycle, which covers the S-box lookup latency.
module sprat_mars_schedule
  import sprat_loop_pkg::*;
  import sprat_mars_sbox_pkg::*;
(
  input  logic         clk_i,
  input  logic         run_i,
  input  logic         wipe_i,
  input  logic [5:0]   key_bytes_i,
  input  logic [255:0] key_i,
  output logic         valid_o,
  output word_t        word_o
);
  localparam int TableWords = 15;
  localparam int PatternsIndex = 265;
  // A pass sweeps the table eight times: one linear mix, four stirring sweeps, and three for
  // output.
  localparam int LastStir = 4;
  localparam int OutputsPerPass = 10;

  // Bit n is set if bits n to n + 9 are all equal.
  function automatic word_t find_long_runs(word_t word);
    find_long_runs = '0;
    for (int n = 0; n <= 22; n++) find_long_runs[n] = word[n+:10] == '0 || word[n+:10] == '1;
  endfunction

  // Bits 2 to 30 that are inside such a run, excluding its end bits.
  function automatic word_t get_interior_mask(word_t runs);
    get_interior_mask = '0;
    for (int n = 1; n <= 8; n++) get_interior_mask |= runs << n;
    get_interior_mask[1] = 1'b0;
  endfunction

  word_t [TableWords-1:0] table_q;
  word_t lookup_data, term_q, selected_q, pattern_q, rotated_q, runs_q;
  logic [2:0] cycle_q, sweep_q, output_valid_q;
  logic [3:0] index_q;
  logic [1:0] pass_q;
  logic [4:0] rotation_q;
  logic [5:0] offset_q, subkey_q;
  logic is_loaded_q, stirs_q, is_factor_q;

  sprat_rom #(.Depth(512), .Words(Sbox)) u_sbox (
    .clk_i, .read_i(run_i || wipe_i), .address_i(table_q[TableWords-1][8:0]), .word_o(lookup_data)
  );

  logic [7:0][31:0] words;
  assign words = split_key(key_i);

  always_ff @(posedge clk_i) begin
    if (wipe_i) begin
      {table_q, term_q, selected_q, pattern_q, rotated_q, runs_q, word_o, valid_o} <= '0;
      {sweep_q, output_valid_q, index_q, pass_q, rotation_q, offset_q, subkey_q} <= '0;
      {is_loaded_q, stirs_q, is_factor_q} <= '0;
      cycle_q <= 1;
    end else if (run_i) begin
      automatic logic is_output_sweep = sweep_q > 3'(LastStir);

      cycle_q <= {cycle_q[1:0], cycle_q[2]};
      stirs_q <= sweep_q != 0 && !is_output_sweep;
      if (is_loaded_q && sweep_q == 0) begin
        term_q <= rotate_left(table_q[TableWords-7] ^ table_q[TableWords-2], 3)
            ^ word_t'({index_q, pass_q});
      end else if (!is_loaded_q && index_q < key_bytes_i[5:2]) begin
        term_q <= words[index_q[2:0]];
      end else begin
        term_q <= !is_loaded_q && index_q == key_bytes_i[5:2] ? word_t'(index_q) : '0;
      end

      {valid_o, output_valid_q} <= {output_valid_q, 1'b0};
      if (cycle_q[2]) begin
        table_q <= {stirs_q ? rotate_left(table_q[0] + lookup_data, 9) : table_q[0] ^ term_q,
                    table_q[TableWords-1:1]};
        index_q <= index_q + 1'b1;
        offset_q <= is_output_sweep ? offset_q + 1'b1 : '0;
        if (index_q == 4'(TableWords - 1)) begin
          {index_q, is_loaded_q} <= 1;
          if (is_loaded_q) {pass_q, sweep_q} <= {pass_q, sweep_q} + 1'b1;
        end
        if (is_output_sweep && offset_q[1:0] == 0 && offset_q[5:2] < 4'(OutputsPerPass)) begin
          {selected_q, rotation_q, output_valid_q[0]} <= {table_q[0], selected_q[4:0], 1'b1};
          is_factor_q <= subkey_q[0] && subkey_q > 4 && subkey_q < 36;
          subkey_q <= subkey_q + 1'b1;
        end
      end

      // A multiplication subkey has its two low bits set, and its long runs of equal bits masked.
      for (int n = 0; n < 4; n++)
        if (selected_q[1:0] == 2'(n)) pattern_q <= Sbox[511-PatternsIndex-n];
      rotated_q <= rotate_left(pattern_q, rotation_q);
      runs_q <= find_long_runs(selected_q | 3);
      word_o <=
          is_factor_q ? (selected_q | 3) ^ (rotated_q & get_interior_mask(runs_q)) : selected_q;
    end
  end

  logic unused;
  assign unused = ^key_bytes_i[1:0];
endmodule
