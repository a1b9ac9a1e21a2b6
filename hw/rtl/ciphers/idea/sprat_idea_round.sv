// One pipelined round, with the subkeys for each iteration. At both the input and the output, the
// words follow their metadata by LookupCycles.
module sprat_idea_round
  import sprat_idea_pkg::*;
#(
  parameter int Iterations  = 1,
  parameter int Layer = 0
) (
  input  logic          clk_i,
  input  logic          rst_ni,
  input  subkey_write_t write_i,

  input  logic          valid_i,
  input  metadata_t     metadata_i,
  input  words_t        words_i,

  output logic          valid_o,
  output metadata_t     metadata_o,
  output words_t        words_o
);
  // The cycle in which each value is valid, counted from `metadata_i`.
  localparam int MixedCycle = LookupCycles + MultiplyCycles;
  localparam int FirstCycle = MixedCycle + MultiplyCycles;
  localparam int SumCycle = FirstCycle + 1;
  localparam int SecondCycle = SumCycle + MultiplyCycles;
  localparam int Cycles = SecondCycle + 1 - LookupCycles;
  localparam int ReadCycle = MixedCycle - LookupCycles;

  logic [SecondCycle:1] valid_q;
  logic [SecondCycle:0] valid;
  metadata_t read_metadata;
  pair_t subkeys;
  words_t mixed, mixed_at_first, mixed_at_second;
  word_t first, first_at_second, sum_q, subkey_at_sum, second;

  assign valid = {valid_q, valid_i};
  assign valid_o = valid[Cycles];

  sprat_delay #(.Width($bits(metadata_t)), .Cycles(ReadCycle)) u_read_metadata (
    .clk_i, .valid_i(valid[ReadCycle-1:0]), .data_i(metadata_i), .data_o(read_metadata)
  );
  sprat_delay #(.Width($bits(metadata_t)), .Cycles(Cycles - ReadCycle)) u_metadata (
    .clk_i, .valid_i(valid[Cycles-1:ReadCycle]), .data_i(read_metadata), .data_o(metadata_o)
  );

  sprat_idea_key_mixing #(.Iterations(Iterations), .Layer(Layer)) u_key_mixing (
    .clk_i, .write_i, .read_i(valid_i), .address_i(metadata_i.address),
    .valid_i(valid[MixedCycle-1:LookupCycles]), .words_i, .words_o(mixed)
  );
  sprat_idea_subkeys #(.Iterations(Iterations), .Layer(Layer), .Pair(PairDiffusion)) u_subkeys (
    .clk_i, .write_i, .read_i(valid[ReadCycle]), .address_i(read_metadata.address),
    .subkeys_o(subkeys)
  );

  sprat_idea_multiplier u_first (
    .clk_i, .valid_i(valid[FirstCycle-1:MixedCycle]), .a_i(mixed.a ^ mixed.c), .b_i(subkeys.first),
    .product_o(first)
  );
  sprat_delay #(.Width($bits(words_t)), .Cycles(FirstCycle - MixedCycle)) u_bypass_first (
    .clk_i, .valid_i(valid[FirstCycle-1:MixedCycle]), .data_i(mixed), .data_o(mixed_at_first)
  );
  sprat_delay #(.Width($bits(word_t)), .Cycles(SumCycle - MixedCycle)) u_subkey (
    .clk_i, .valid_i(valid[SumCycle-1:MixedCycle]), .data_i(subkeys.second), .data_o(subkey_at_sum)
  );

  sprat_idea_multiplier u_second (
    .clk_i, .valid_i(valid[SecondCycle-1:SumCycle]), .a_i(sum_q), .b_i(subkey_at_sum),
    .product_o(second)
  );
  sprat_delay #(
    .Width($bits(words_t) + $bits(word_t)), .Cycles(SecondCycle - FirstCycle)
  ) u_bypass_second (
    .clk_i, .valid_i(valid[SecondCycle-1:FirstCycle]), .data_i({mixed_at_first, first}),
    .data_o({mixed_at_second, first_at_second})
  );

  always_ff @(posedge clk_i) begin
    valid_q <= rst_ni ? valid[SecondCycle-1:0] : '0;
    if (valid[FirstCycle]) sum_q <= first + (mixed_at_first.b ^ mixed_at_first.d);
    if (valid[SecondCycle]) begin
      automatic word_t product_sum = first_at_second + second;
      words_o <= '{a: mixed_at_second.a ^ second, b: mixed_at_second.c ^ second,
                   c: mixed_at_second.b ^ product_sum, d: mixed_at_second.d ^ product_sum};
    end
  end
endmodule
