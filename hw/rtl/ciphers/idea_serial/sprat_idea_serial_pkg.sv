// Types and latencies of the bit-serial core. A word's cycle is the one in which its LSB is on its
// wire. Bit n of a module's `cycle_i` is high n cycles after its input words, modulo 16.
package sprat_idea_serial_pkg;
  import sprat_pkg::*;

  localparam int ProductCycles = 34;
  localparam int RoundCycles = 3 * ProductCycles + 1;

  typedef struct packed {logic a, b, c, d;} serial_words_t;

  typedef struct packed {
    logic  decrypt;
    slot_t slot;
  } key_select_t;

  // A layer requests subkeys in these cycles. They differ modulo 16, so one RAM serves all four.
  typedef enum int {Addends, Factors, Fifth, Sixth} subkey_request_e;
  localparam int RequestCycles = 3;

  function automatic int get_request_cycle(int request);
    return (request == Addends ? -1 : (request - Factors) * ProductCycles) - RequestCycles;
  endfunction

  function automatic logic [15:0] delay_cycle_mask(logic [15:0] cycle_mask, int cycles);
    return 16'({2{cycle_mask}} >> cycles % 16);
  endfunction
endpackage
