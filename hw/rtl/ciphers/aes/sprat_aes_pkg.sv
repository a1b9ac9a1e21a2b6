// The arithmetic of AES (FIPS 197), and the types that the modules of sprat_aes share.
//
// Decryption is the equivalent inverse cipher (section 5.3.5) on a mirrored state, whose columns 1
// and 3 are swapped. That turns InvShiftRows into ShiftRows, so both directions share the wiring.
package sprat_aes_pkg;
  import sprat_pkg::*;

  typedef logic [31:0] column_t;
  typedef logic [255:0][7:0] sbox_t;
  typedef logic [1:0] key_size_t;  // 0, 1 and 2 for keys of 16, 24 and 32 bytes
  typedef logic [3:0] iteration_t;

  // The metadata that is pipelined with a block.
  typedef struct packed {
    lane_t      lane;
    slot_t      slot;
    logic       decrypt;
    key_size_t  key_size;
    iteration_t iteration;
    logic       substitutes;  // the next round applies SubBytes; otherwise it only adds a key
  } header_t;

  typedef struct packed {
    slot_t      slot;
    logic       decrypt;
    iteration_t iteration;
  } key_address_t;

  typedef struct packed {
    key_address_t address;
    logic [3:0]   columns;  // bit n is set to write column n
    column_t      word;
  } key_write_t;

  // An uninitialized slot may hold size 3, and its blocks must still complete.
  function automatic int get_round_count(key_size_t key_size);
    return key_size[1] ? 14 : key_size[0] ? 12 : 10;
  endfunction

  // The cipher round that a ring starts with. Round 0 only adds a key. A one-round ring does that
  // in a separate iteration, to save RAM; a longer ring does it in the input stages.
  function automatic int get_first_round(int ring_rounds);
    return ring_rounds == 1 ? 0 : 1;
  endfunction

  function automatic int get_iteration_count(int ring_rounds, key_size_t key_size);
    return (get_round_count(key_size) - get_first_round(ring_rounds)) / ring_rounds + 1;
  endfunction

  function automatic int get_iteration_bits(int ring_rounds);
    return get_iteration_count(ring_rounds, 2) > 1
        ? $clog2(get_iteration_count(ring_rounds, 2)) : 1;
  endfunction

  // Each byte times x in GF(2^8).
  function automatic column_t multiply_by_x(column_t bytes);
    column_t carries = (bytes >> 7) & 32'h01010101;
    return ((bytes << 1) & 32'hfefefefe) ^ carries ^ (carries << 1) ^ (carries << 3) ^
           (carries << 4);
  endfunction

  function automatic column_t rotate_left(column_t column, int bytes);
    return (column << 8 * bytes) | (column >> 32 - 8 * bytes);
  endfunction

  // The identity, MixColumns with `mix`, or InvMixColumns with `inverse_mix` as well. The
  // coefficients are (1, 0, 0, 0), plus (3, 3, 1, 1), plus (12, 8, 12, 8).
  function automatic column_t mix_column(column_t column, logic mix, logic inverse_mix);
    column_t adjacent_sums = mix ? column ^ rotate_left(column, 1) : '0;
    column_t opposite_sums = inverse_mix ? column ^ rotate_left(column, 2) : '0;
    column_t quarter = opposite_sums ^ multiply_by_x(opposite_sums ^ rotate_left(opposite_sums, 1));
    return column ^ multiply_by_x(adjacent_sums) ^
           (adjacent_sums ^ rotate_left(adjacent_sums, 2) ^ multiply_by_x(multiply_by_x(quarter)));
  endfunction

  // ShiftRows, done `times` times.
  function automatic logic [127:0] shift_rows(logic [127:0] state, int times);
    shift_rows = '0;
    for (int row = 0; row < 4; row++) begin
      int bits = 32 * (row * times & 3);
      shift_rows |= ((state << bits) | (state >> 128 - bits)) & {4{32'hff000000 >> 8 * row}};
    end
  endfunction

  function automatic logic [127:0] mirror_state(logic [127:0] state, logic mirror);
    return mirror ? {state[127:96], state[31:0], state[63:32], state[95:64]} : state;
  endfunction

  // Section 5.1.1. x + 1 generates all nonzero bytes, and power 255 - n is the inverse of power n.
  function automatic sbox_t compute_forward_sbox();
    sbox_t powers = '0;
    column_t power = 1;
    for (int n = 0; n < 256; n++) begin
      powers[n] = power[7:0];
      power ^= multiply_by_x(power);
    end
    compute_forward_sbox = {256{8'h63}};
    for (int n = 0; n < 255; n++) begin
      logic [14:0] repeated = 15'({2{powers[255-n]}});
      compute_forward_sbox[powers[n]] =
          repeated[7:0] ^ repeated[11:4] ^ repeated[12:5] ^ repeated[13:6] ^ repeated[14:7] ^ 8'h63;
    end
  endfunction

  localparam sbox_t Sbox = compute_forward_sbox();

  function automatic logic [7:0] sub_byte(logic [7:0] value);
    return Sbox[value];
  endfunction
endpackage
