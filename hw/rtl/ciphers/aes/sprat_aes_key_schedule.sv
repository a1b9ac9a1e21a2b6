// Zeroes a slot and, unless erasing, expands a key into it (FIPS 197, section 5.2). A word takes
// four cycles, and is written twice: once for each direction.
module sprat_aes_key_schedule
  import sprat_pkg::*;
  import sprat_aes_pkg::*;
#(
  parameter int Rounds = 1
) (
  input  logic            clk_i,
  input  logic            rst_ni,

  input  logic            key_start_i,
  input  logic            key_erase_i,
  input  slot_t           key_slot_i,
  input  logic [5:0]      key_bytes_i,
  input  logic [255:0]    key_i,
  output logic            key_done_o,

  output key_size_t       key_size_o,
  output logic [Rounds:0] write_o,  // bit 0 for the store before the ring, then one for each round
  output key_write_t      write_data_o
);
  localparam int FirstRound = get_first_round(Rounds);
  localparam int LastEntry = (2 << get_iteration_bits(Rounds)) - 1;

  // Flush lasts one more word period, in which zeros pass through every register.
  typedef enum logic [1:0] {Idle, Wipe, Expand, Flush} phase_e;
  typedef enum logic [1:0] {Forward, Backward, Gather, Extend} step_e;

  phase_e phase_q;
  step_e step_q;
  logic [4:0] entry_q;

  // The last 8 words, newest first; the newest word's round and column; and the next word's index
  // in its group.
  logic [7:0][31:0] words_q;
  logic [3:0] forward_round_q, backward_round_q;
  logic [1:0] column_q;
  logic [2:0] group_index_q;
  logic copying_q, starts_group_q, substitute_q, inverse_mix_q;
  logic [7:0] round_constant_q;
  column_t substituted_q, older_q;
  logic [15:0] substituted;

  sprat_aes_sbox u_sbox (
    .clk_i, .read_i(phase_q inside {Expand, Flush}), .substitute_i(substitute_q), .inverse_i(1'b0),
    .bytes_i(step_q == Forward ? words_q[0][31:16] : words_q[0][15:0]), .bytes_o(substituted)
  );

  function automatic column_t compute_next_word();
    if (copying_q) return older_q;
    if (starts_group_q) return older_q ^ rotate_left(substituted_q, 1) ^ {round_constant_q, 24'b0};
    return older_q ^ substituted_q;
  endfunction

  function automatic logic ends_group();
    return group_index_q == {key_size_o + 2'd1, 1'b1};
  endfunction

  // The key store and the iteration that hold the key of a cipher round.
  function automatic logic [Rounds:0] get_store_mask(logic [3:0] round);
    get_store_mask = 1;
    for (int n = FirstRound; n <= 14; n++) begin
      if (round == 4'(n)) get_store_mask = 2 << (n - FirstRound) % Rounds;
    end
  endfunction

  function automatic iteration_t get_iteration(logic [3:0] round);
    get_iteration = '0;
    for (int n = FirstRound; n <= 14; n++) begin
      if (round == 4'(n)) get_iteration = iteration_t'((n - FirstRound) / Rounds);
    end
  endfunction

  always_ff @(posedge clk_i) begin
    {key_done_o, write_o} <= '0;

    if (phase_q != Idle) begin
      step_q <= step_e'(step_q + 1'b1);
      substituted_q <= {substituted_q[15:0], substituted};
      older_q <= key_size_o[1] ? words_q[7] : key_size_o[0] ? words_q[5] : words_q[3];
      if (copying_q) older_q <= key_i[{~group_index_q, 5'b0}+:32];
      if (phase_q != Expand) words_q <= '0;
      write_data_o.address.slot <= key_slot_i;
      write_data_o.word <= mix_column(words_q[0], inverse_mix_q, inverse_mix_q);
      inverse_mix_q <= step_q == Forward && forward_round_q != 0 && backward_round_q != 0;
    end

    unique case (phase_q)
      Idle: begin
        if (key_start_i) begin
          phase_q <= Wipe;
          key_size_o <= key_erase_i ? '0 : {key_bytes_i == 32, key_bytes_i == 24};
          {words_q, entry_q, group_index_q} <= '0;
          copying_q <= !key_erase_i;
        end
      end
      Wipe: begin
        entry_q <= entry_q + 1'b1;
        {write_o, write_data_o.columns} <= '1;
        {write_data_o.address.iteration, write_data_o.address.decrypt} <= entry_q;
        // Start as if the last column of round -1 had just been written.
        {forward_round_q, column_q} <= '1;
        backward_round_q <= 4'(get_round_count(key_size_o)) | 4'd1;
        round_constant_q <= 1;
        step_q <= key_erase_i ? Forward : Extend;
        if (entry_q == 5'(LastEntry)) phase_q <= key_erase_i ? Flush : Expand;
      end
      Expand: begin
        write_data_o.address.decrypt <= step_q == Backward;
        if (step_q == Forward) begin
          write_o <= get_store_mask(forward_round_q);
          write_data_o.address.iteration <= get_iteration(forward_round_q);
          write_data_o.columns <= 1 << column_q;
        end else if (step_q == Backward) begin
          write_o <= get_store_mask(backward_round_q);
          write_data_o.address.iteration <= get_iteration(backward_round_q);
          write_data_o.columns <= 1 << 2'(-column_q);
        end else if (step_q == Extend) begin
          words_q <= {words_q[6:0], compute_next_word()};
          {forward_round_q, column_q} <= {forward_round_q, column_q} + 1'b1;
          if (column_q == 3) backward_round_q <= backward_round_q - 1'b1;
          if (column_q == 3 && backward_round_q == 0) phase_q <= Flush;

          group_index_q <= ends_group() ? '0 : group_index_q + 1'b1;
          starts_group_q <= ends_group();
          substitute_q <= ends_group() || (key_size_o[1] && group_index_q == 3);
          if (ends_group()) copying_q <= 1'b0;
          if (starts_group_q && !copying_q)
            round_constant_q <= 8'(multiply_by_x(32'(round_constant_q)));
        end
      end
      default: begin
        key_done_o <= step_q == Extend;
        if (step_q == Extend) phase_q <= Idle;
      end
    endcase

    if (!rst_ni) begin
      phase_q <= Idle;
      {key_done_o, write_o} <= '0;
    end
  end

`ifndef SYNTHESIS
  always_ff @(posedge clk_i) begin
    if (rst_ni && key_done_o) begin
      assert (words_q == '0 && older_q == '0 && write_data_o.word == '0 &&
              {substituted_q, substituted} inside {'0, {6{8'h63}}})
      else $error("key material remains in the key schedule");
    end
  end
`endif
endmodule
