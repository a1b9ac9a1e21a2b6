// Computes a slot's subkeys for both directions, or zeros to erase it, and then clears its
// registers.
//
// Every subkey derives from 16 adjacent bits of the key. They are extracted from `key_i` one at a
// time, so no rotating copy of the key is needed.
module sprat_idea_schedule
  import sprat_pkg::*;
  import sprat_idea_pkg::*;
(
  input  logic          clk_i,
  input  logic          rst_ni,

  input  logic          start_i,
  input  logic          erase_i,
  input  slot_t         slot_i,
  input  logic [127:0]  key_i,
  output logic          done_o,

  output subkey_write_t write_o
);
  localparam int ExtractCycles = $bits(word_t) + 2;  // includes two pipeline registers
  // The inverse is the power 2^16 - 1: square and multiply, 15 times over.
  localparam int InvertSteps = 30;
  // Long enough to clear the multiplier, and for the last write to pass every round.
  localparam int WipeCycles = 12;

  typedef enum logic [2:0] {Idle, SelectSource, SelectBit, Extract, Invert, Store, Wipe} phase_e;

  phase_e phase_q;
  logic [4:0] count_q;
  logic erase_q;

  // The current subkey.
  logic decrypt_q, is_second_q;
  logic [3:0] layer_q;
  pair_e pair_q;

  logic [5:0] source_q;
  logic [6:0] position_q;
  logic [7:0] key_byte_q;
  logic [2:0] bit_index_q;
  logic bit_q, negates_q, borrow_q, inverts_q;
  word_t word_q, first_q, power, subkey;

  // The index of the encryption subkey that the current subkey derives from. Decryption uses the
  // layers in reverse order, and swaps the addends in all but the first and last.
  function automatic logic [5:0] get_source_index();
    logic [3:0] layer = layer_q;
    logic [2:0] offset;
    logic swaps_addends = decrypt_q && layer_q[2:0] != '0;
    if (decrypt_q) layer = pair_q == PairDiffusion ? ~layer_q & 4'd7 : 4'(CipherRounds) - layer_q;
    unique case (pair_q)
      PairFactors: offset = is_second_q ? 3 : 0;
      PairAddends: offset = is_second_q != swaps_addends ? 2 : 1;
      default: offset = is_second_q ? 5 : 4;
    endcase
    return 6'({layer, 2'b0}) + 6'({layer, 1'b0}) + 6'(offset);
  endfunction

  // The position of a subkey's LSB. The key rotates left by 25 bits after every eight subkeys.
  function automatic logic [6:0] get_bit_position(logic [5:0] number);
    get_bit_position = '0;
    for (int rotations = 0; rotations < 8; rotations++) begin
      if (number[5:3] == 3'(rotations)) get_bit_position = 7'(-25 * rotations);
    end
    get_bit_position[6:4] += ~number[2:0];
  endfunction

  logic [MultiplyCycles-1:0] multiplying_q;
  logic multiplied_q, word_as_a_q, word_as_b_q;

  sprat_idea_multiplier u_multiplier (
    .clk_i, .valid_i(multiplying_q), .a_i(word_as_a_q ? word_q : power),
    .b_i(word_as_b_q ? word_q : power), .product_o(power)
  );

  assign subkey = inverts_q ? power : word_q;
  assign write_o = '{valid: phase_q == Store && is_second_q, slot: slot_i, decrypt: decrypt_q,
                     layer: layer_q, pair: pair_q, subkeys: {first_q, subkey}};

  always_ff @(posedge clk_i) begin
    done_o <= 1'b0;
    {multiplied_q, multiplying_q} <= {multiplying_q, 1'b0};

    unique case (phase_q)
      Idle: begin
        {decrypt_q, layer_q, inverts_q, word_q, first_q} <= '0;
        pair_q <= PairFactors;
        {erase_q, is_second_q} <= {2{erase_i}};
        if (start_i) phase_q <= erase_i ? Store : SelectSource;
      end
      SelectSource: begin
        source_q <= get_source_index();
        phase_q <= SelectBit;
      end
      SelectBit: begin
        position_q <= get_bit_position(source_q);
        negates_q <= decrypt_q && pair_q == PairAddends;
        inverts_q <= decrypt_q && pair_q == PairFactors;
        {count_q, borrow_q, key_byte_q, bit_q} <= '0;
        phase_q <= Extract;
      end
      Extract: begin
        position_q <= position_q + 1'b1;
        key_byte_q <= key_i[{position_q[6:3], 3'b0}+:8];
        bit_index_q <= position_q[2:0];
        bit_q <= key_byte_q[bit_index_q];
        // Negation flips every bit above the lowest one that is set.
        word_q <= {bit_q ^ borrow_q, word_q[15:1]};
        if (negates_q && bit_q) borrow_q <= 1'b1;
        {word_as_a_q, word_as_b_q} <= '1;
        count_q <= count_q + 1'b1;
        if (count_q == 5'(ExtractCycles - 1)) begin
          count_q <= '0;
          multiplying_q[0] <= inverts_q;
          phase_q <= inverts_q ? Invert : Store;
        end
      end
      Invert: begin
        if (multiplied_q) begin
          {word_as_a_q, word_as_b_q} <= {1'b0, !count_q[0]};
          count_q <= count_q + 1'b1;
          if (count_q == 5'(InvertSteps - 1)) phase_q <= Store;
          else multiplying_q[0] <= 1'b1;
        end
      end
      Store: begin
        first_q <= subkey;
        count_q <= '0;
        is_second_q <= erase_q || !is_second_q;
        if (!erase_q) phase_q <= SelectSource;
        if (is_second_q) pair_q <= pair_q == PairDiffusion ? PairFactors : pair_e'(pair_q + 1'b1);
        if (is_second_q && pair_q == PairDiffusion) begin
          layer_q <= layer_q[3] ? '0 : layer_q + 1'b1;
          if (layer_q[3]) decrypt_q <= 1'b1;
          if (layer_q[3] && decrypt_q) phase_q <= Wipe;
        end
      end
      default: begin
        {word_q, first_q, key_byte_q, bit_q, borrow_q} <= '0;
        {word_as_a_q, word_as_b_q, multiplying_q[0]} <= '1;
        count_q <= count_q + 1'b1;
        done_o <= count_q == 5'(WipeCycles - 1);
        if (count_q == 5'(WipeCycles - 1)) phase_q <= Idle;
      end
    endcase

    if (!rst_ni) begin
      phase_q <= Idle;
      {done_o, multiplying_q} <= '0;
    end
  end
endmodule
