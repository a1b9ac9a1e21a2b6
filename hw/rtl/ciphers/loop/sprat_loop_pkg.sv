// Types and functions shared by the cores that use sprat_loop.
package sprat_loop_pkg;
  import sprat_pkg::*;

  // No single core uses every constant.
  // verilator lint_off UNUSEDPARAM
  localparam int LookupCycles = 2;
  localparam int MultiplyCycles = 3;
  // Cycles from a block's metadata until the block is input to the core, and until an iteration
  // starts.
  localparam int InputCycle = LookupCycles;
  localparam int LoopInCycle = InputCycle + 2;
  // verilator lint_on UNUSEDPARAM

  typedef logic [31:0] word_t;
  typedef word_t [3:0] words_t;

  typedef struct packed {
    lane_t      lane;
    slot_t      slot;
    logic       decrypt;
    logic [4:0] iteration;  // counts down when decrypting
    logic       is_first;
    logic       is_last;
  } metadata_t;

  typedef struct packed {
    logic       valid;
    slot_t      slot;
    logic [7:0] index;
    word_t      word;
  } subkey_write_t;

  // Overrides `iteration`, for subkeys that are not indexed by it.
  function automatic metadata_t select_step(metadata_t metadata, logic [4:0] step);
    select_step = metadata;
    select_step.iteration = step;
  endfunction

  function automatic word_t rotate_left(word_t word, logic [4:0] amount);
    rotate_left = word;
    for (int n = 0; n < 5; n++) begin
      if (amount[n]) rotate_left = rotate_left << (1 << n) | rotate_left >> (32 - (1 << n));
    end
  endfunction

  // An entry of a table that is written as 16 hexadecimal digits.
  function automatic logic [3:0] get_nibble(logic [63:0] digits, logic [3:0] index);
    return digits[{~index, 2'b0}+:4];
  endfunction

  // Addition and subtraction share one carry chain.
  function automatic word_t add_or_subtract(word_t a, word_t b, logic subtract);
    return word_t'(({a, 1'b1} + {b ^ {32{subtract}}, subtract}) >> 1);
  endfunction

  // Converts between a block and its little-endian words, in either direction.
  function automatic words_t swap_endianness(logic [15:0][7:0] bytes);
    for (int n = 0; n < 4; n++) begin
      swap_endianness[n] = {bytes[12-4*n], bytes[13-4*n], bytes[14-4*n], bytes[15-4*n]};
    end
  endfunction

  function automatic logic [7:0][31:0] split_key(logic [255:0] key);
    return {swap_endianness(key[127:0]), swap_endianness(key[255:128])};
  endfunction

  function automatic words_t reverse_words_if(logic reverse, words_t words);
    return reverse ? {words[0], words[1], words[2], words[3]} : words;
  endfunction
endpackage
