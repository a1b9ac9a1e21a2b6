// Every slot's subkeys for one instantiated round. The read latency is LookupCycles.
//
// Selects them from the writes of sprat_subkey_writer: `Words` for each of `Steps` rounds, from
// index `First`. If an iteration has several rounds, decryption uses them in reverse order.
module sprat_subkeys
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
  import sprat_loop_pkg::*;
#(
  parameter int First    = 0,
  parameter int Words    = 1,
  parameter int WordBits = 32,
  parameter int Steps    = 1,
  parameter int Rounds   = 1,      // per iteration: a power of two
  parameter int RoundIndex    = 0  // within the iteration
) (
  input  logic                           clk_i,
  input  subkey_write_t                  write_i,
  input  logic                           read_i,
  input  metadata_t                      metadata_i,
  output logic [Words-1:0][WordBits-1:0] subkeys_o
);
  localparam int Directions = Rounds > 1 ? 2 : 1;
  localparam int Depth = Directions * Slots << $clog2(Steps / Rounds);

  typedef logic [$clog2(Depth)-1:0] address_t;

  function automatic address_t get_address(logic [4:0] iteration, logic decrypt, slot_t slot);
    return Directions == 2 ? address_t'({iteration, decrypt, slot}) : address_t'({iteration, slot});
  endfunction

  // The RAMs are far apart, so each set has its own write register.
  logic [Words-1:0] write_q;
  address_t address_q;
  logic [WordBits-1:0] word_q;

  always_ff @(posedge clk_i) begin
    write_q <= '0;
    if (write_i.valid) begin
      automatic logic [7:0] index = write_i.index - 8'(First);
      automatic logic [7:0] round_index = index / 8'(Words) % 8'(Rounds);
      automatic logic decrypt = round_index == 8'(Rounds - 1 - RoundIndex);
      if (index < 8'(Steps * Words) && (decrypt || round_index == 8'(RoundIndex))) begin
        write_q <= Words'(1) << index % 8'(Words);
      end
      address_q <= get_address(5'(index / 8'(Words * Rounds)), decrypt, write_i.slot);
      word_q <= write_i.word[WordBits-1:0];
    end
  end

  for (genvar n = 0; n < Words; n++) begin : g_word
    sprat_pipelined_ram #(.Width(WordBits), .Depth(Depth)) u_words (
      .clk_i, .write_i(write_q[n]), .write_address_i(address_q), .write_data_i(word_q), .read_i,
      .read_address_i(get_address(metadata_i.iteration, metadata_i.decrypt, metadata_i.slot)),
      .read_data_o(subkeys_o[n])
    );
  end

  logic unused;
  assign unused = ^{write_i, metadata_i};
endmodule
