// A round, in RoundCycles, with its subkeys. Layer 8 is the output transform, in ProductCycles.
module sprat_idea_serial_layer
  import sprat_idea_pkg::*;
  import sprat_idea_serial_pkg::*;
#(
  parameter int Layer = 0
) (
  input  logic              clk_i,
  input  subkey_write_t     write_i,
  input  logic   [15:0]     cycle_i,
  input  key_select_t [3:0] key_selects_i,  // slot and direction for each subkey request
  input  serial_words_t     serial_words_i,
  output serial_words_t     serial_words_o
);
  localparam logic IsRound = Layer < CipherRounds;

  logic [$bits(key_select_t)+1:0] address_q;
  pair_t pair, addends_q;

  sprat_pipelined_ram #(.Width($bits(pair_t)), .Depth(2 ** $bits(address_q))) u_subkeys (
    .clk_i, .write_i(write_i.valid && write_i.layer == 4'(Layer)),
    .write_address_i({write_i.pair, write_i.decrypt, write_i.slot}),
    .write_data_i(write_i.subkeys), .read_i(1'b1), .read_address_i(address_q), .read_data_o(pair)
  );

  always_ff @(posedge clk_i) begin
    for (int request = 0; request <= (IsRound ? Sixth : Factors); request++) begin
      if (cycle_i[(16+get_request_cycle(request))%16]) begin
        address_q <=
            {request == Addends ? PairAddends : request == Factors ? PairFactors : PairDiffusion,
             key_selects_i[request]};
      end
    end
    addends_q <= cycle_i[15] ? pair : addends_q >> 1;
  end

  // The key mixing. The output transform undoes the last round's swap of the inner words.
  logic [1:0] outer, inner, sums, products, delayed_sums;

  assign outer = {serial_words_i.a, serial_words_i.d};
  assign inner =
      IsRound ? {serial_words_i.b, serial_words_i.c} : {serial_words_i.c, serial_words_i.b};

  for (genvar n = 0; n < 2; n++) begin : g_mixing
    sprat_idea_serial_multiplier u_multiplier (
      .clk_i, .first_i(cycle_i[0]), .last_i(cycle_i[15]), .subkey_i(pair[16*n+:16]),
      .bit_i(outer[n]), .bit_o(products[n])
    );
    sprat_idea_serial_adder u_adder (
      .clk_i, .last_i(cycle_i[15]), .a_i(inner[n]), .b_i(addends_q[16*n]), .sum_o(sums[n])
    );
    sprat_idea_serial_delay #(.Cycles(ProductCycles)) u_delay (
      .clk_i, .bit_i(sums[n]), .bit_o(delayed_sums[n])
    );
  end

  serial_words_t mixed;
  assign mixed = {products[1], delayed_sums, products[0]};

  if (IsRound) begin : g_round
    sprat_idea_serial_diffusion u_diffusion (
      .clk_i, .cycle_i(delay_cycle_mask(cycle_i, ProductCycles)), .subkeys_i(pair),
      .serial_words_i(mixed), .serial_words_o
    );
  end else begin : g_output
    assign serial_words_o = mixed;
  end

  logic unused;
  assign unused = ^{cycle_i, key_selects_i};
endmodule
