// One pair of subkeys for every slot, direction and iteration. The read latency is LookupCycles.
module sprat_idea_subkeys
  import sprat_layout_pkg::*;
  import sprat_idea_pkg::*;
#(
  parameter int    Iterations  = 1,
  parameter int    Layer = 0,  // in the first iteration
  parameter pair_e Pair  = PairFactors
) (
  input  logic            clk_i,
  input  subkey_write_t   write_i,
  input  logic            read_i,
  input  subkey_address_t address_i,
  output pair_t           subkeys_o
);
  localparam int Depth = 2 * Slots * Iterations;
  localparam int Bits = $clog2(Depth);
  localparam int IterationLayers = CipherRounds / Iterations;
  localparam logic [3:0] IterationMask = 4'(CipherRounds - IterationLayers);

  subkey_address_t write_address;
  assign write_address = '{
    iteration: 3'(write_i.layer / 4'(IterationLayers)), decrypt: write_i.decrypt, slot: write_i.slot
  };

  sprat_pipelined_ram #(.Width($bits(pair_t)), .Depth(Depth)) u_pairs (
    .clk_i,
    .write_i(write_i.valid && write_i.pair == Pair
    && (write_i.layer & ~IterationMask) == 4'(Layer)),
    .write_address_i(write_address[Bits-1:0]), .write_data_i(write_i.subkeys),
    .read_i, .read_address_i(address_i[Bits-1:0]), .read_data_o(subkeys_o)
  );

  // With fewer than eight iterations, the upper address bits are unused.
  logic unused;
  assign unused = ^{write_address, address_i};
endmodule
