// Round `Index` in a ring of `Rounds` rounds, with its keys. The latency is three cycles: RAM
// address, RAM output, and MixColumns with AddRoundKey.
//
// After its last round a block undergoes only ShiftRows, since its round keys here are zero.
module sprat_aes_round
  import sprat_aes_pkg::*;
#(
  parameter int Rounds = 1,
  parameter int Index  = 0
) (
  input  logic         clk_i,
  input  logic         rst_ni,

  input  logic         key_write_i,
  input  key_write_t   key_write_data_i,

  input  logic         in_valid_i,
  input  header_t      in_header_i,
  input  logic [127:0] in_state_i,

  output logic         slot_free_o,  // no unfinished block will be output two cycles from now
  output logic         out_valid_o,
  output header_t      out_header_o,
  output logic [127:0] out_state_o
);
  localparam int IterationBits = get_iteration_bits(Rounds);

  // Bit {key size, iteration} is set if the cipher has more rounds after this one.
  function automatic logic [(4<<IterationBits)-1:0] compute_unfinished_mask();
    compute_unfinished_mask = '0;
    for (int n = 0; n < 4 << IterationBits; n++) begin
      compute_unfinished_mask[n] =
          get_first_round(Rounds) + n % (1 << IterationBits) * Rounds + Index
          < get_round_count(key_size_t'(n >> IterationBits));
    end
  endfunction
  localparam logic [(4<<IterationBits)-1:0] Unfinished = compute_unfinished_mask();

  logic [1:0] valid_q;
  header_t header_q[2];
  logic [127:0] substituted, key, shifted_q, key_q;
  logic mix_q, inverse_mix_q;

  for (genvar n = 0; n < 8; n++) begin : g_sbox
    sprat_aes_sbox u_sbox (
      .clk_i, .read_i(in_valid_i), .substitute_i(in_header_i.substitutes),
      .inverse_i(in_header_i.decrypt), .bytes_i(in_state_i[16*n+:16]),
      .bytes_o(substituted[16*n+:16])
    );
  end

  sprat_aes_key_store #(.IterationBits(IterationBits)) u_keys (
    .clk_i, .write_i(key_write_i), .write_data_i(key_write_data_i), .read_i(in_valid_i),
    .read_address_i({in_header_i.slot, in_header_i.decrypt, in_header_i.iteration}), .key_o(key)
  );

  always_ff @(posedge clk_i) begin
    {out_valid_o, valid_q} <= {valid_q, in_valid_i};
    slot_free_o <= !(in_valid_i
        && Unfinished[{in_header_i.key_size, in_header_i.iteration[IterationBits-1:0]}]);
    if (in_valid_i) header_q[0] <= in_header_i;

    if (valid_q[0]) begin
      header_q[1] <= header_q[0];
      header_q[1].substitutes <= !slot_free_o;
      mix_q <= header_q[0].substitutes && !slot_free_o;
      inverse_mix_q <= header_q[0].substitutes && !slot_free_o && header_q[0].decrypt;
      shifted_q <= shift_rows(substituted, 1);
      key_q <= key;
    end

    if (valid_q[1]) begin
      out_header_o <= header_q[1];
      if (Index == Rounds - 1) out_header_o.iteration <= header_q[1].iteration + 1'b1;
      for (int n = 0; n < 4; n++) begin
        out_state_o[32*n+:32] <=
            mix_column(shifted_q[32*n+:32], mix_q, inverse_mix_q) ^ key_q[32*n+:32];
      end
    end

    if (!rst_ni) {out_valid_o, valid_q} <= '0;
  end
endmodule
