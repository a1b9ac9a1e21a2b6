// Types and latencies that the parts of the IDEA core share.
package sprat_idea_pkg;
  import sprat_pkg::*;

  // Layers 0 to 7 of subkeys belong to the rounds, and layer 8 to the output transform.
  localparam int CipherRounds = 8;

  localparam int LookupCycles = 2;
  localparam int MultiplyCycles = 4;

  typedef logic [15:0] word_t;
  typedef struct packed {word_t a, b, c, d;} words_t;

  // Subkeys are stored in pairs, to fill the width of a block RAM.
  typedef enum logic [1:0] {
    PairFactors,   // a layer's first and fourth
    PairAddends,   // second and third
    PairDiffusion  // fifth and sixth
  } pair_e;
  typedef struct packed {word_t first, second;} pair_t;

  typedef struct packed {
    logic [2:0] iteration;
    logic       decrypt;
    slot_t      slot;
  } subkey_address_t;

  // The metadata runs LookupCycles ahead of its block, so that the subkeys arrive with the block.
  typedef struct packed {
    lane_t           lane;
    subkey_address_t address;
  } metadata_t;

  typedef struct packed {
    logic       valid;
    slot_t      slot;
    logic       decrypt;
    logic [3:0] layer;
    pair_e      pair;
    pair_t      subkeys;
  } subkey_write_t;
endpackage
