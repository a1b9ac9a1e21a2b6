// One round, in eight cycles. The left half is in the most significant bits.
module sprat_cast5_round
  import sprat_loop_pkg::*;
  import sprat_cast5_sbox_pkg::*;
(
  input  logic        clk_i,
  input  logic [7:0]  valid_i,  // bit n: `halves_i` was valid n cycles ago
  input  logic [3:0]  step_i,   // the round number from 0, one cycle before `halves_i`
  input  word_t       mask_i,
  input  logic [4:0]  rotation_i,  // one cycle after `halves_i`
  input  logic [63:0] halves_i,
  output logic [63:0] halves_o
);
  // A round's four operations follow the cyclic sequence add, XOR, subtract. Each of the three
  // round types starts one position later in it.
  logic [6:0][2:0] round_type_q;

  function automatic word_t apply_operation(logic [2:0] round_type, int operation, word_t a,
                                            word_t b);
    return round_type[(4-operation)%3] ? a ^ b : add_or_subtract(a, b, round_type[(5-operation)%3]);
  endfunction

  function automatic logic [2:0] get_round_type(logic [3:0] step);
    get_round_type = '0;
    for (int n = 0; n < 16; n++) if (step == 4'(n)) get_round_type[n%3] = 1'b1;
  endfunction

  word_t masked_q, lookup_data[4], f_q[3];
  logic [3:0][7:0] index_q[3];
  logic [63:0] bypass;

  // The third and fourth S-boxes are read later, in time for the operations that use them.
  for (genvar n = 0; n < 4; n++) begin : g_sbox
    localparam int Delay = n < 2 ? 0 : n - 1;

    sprat_rom #(.Depth(256), .Words(RoundBoxes[3-n])) u_sbox (
      .clk_i, .read_i(valid_i[2+Delay]), .address_i(index_q[Delay][3-n]), .word_o(lookup_data[n])
    );
  end

  sprat_delay #(.Width(64), .Cycles(7)) u_bypass (
    .clk_i, .valid_i(valid_i[6:0]), .data_i(halves_i), .data_o(bypass)
  );

  always_ff @(posedge clk_i) begin
    round_type_q <= {round_type_q[5:0], get_round_type(step_i)};
    if (valid_i[0]) masked_q <= apply_operation(round_type_q[0], 0, mask_i, halves_i[31:0]);
    if (valid_i[1]) index_q[0] <= rotate_left(masked_q, rotation_i);
    if (valid_i[2]) index_q[1] <= index_q[0];
    if (valid_i[3]) index_q[2] <= index_q[1];
    if (valid_i[4]) f_q[0] <= apply_operation(round_type_q[4], 1, lookup_data[0], lookup_data[1]);
    if (valid_i[5]) f_q[1] <= apply_operation(round_type_q[5], 2, f_q[0], lookup_data[2]);
    if (valid_i[6]) f_q[2] <= apply_operation(round_type_q[6], 3, f_q[1], lookup_data[3]);
    if (valid_i[7]) halves_o <= {bypass[31:0], bypass[63:32] ^ f_q[2]};
  end
endmodule
