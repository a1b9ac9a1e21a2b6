// Stores the sequencer's input data: each lane's input chunk and its digest. Both have a read
// latency of two cycles from `read_i`.
module sprat_lane_inputs
  import sprat_pkg::*;
  import sprat_engine_pkg::*;
#(
  parameter int Lanes = 16
) (
  input  logic         clk_i,

  input  logic         word_valid_i,
  input  read_word_t   word_i,
  input  logic         digest_valid_i,
  input  lane_t        digest_lane_i,
  input  logic [2:0]   digest_index_i,
  input  logic [31:0]  digest_word_i,

  input  logic         read_i,
  input  lane_t        read_lane_i,
  input  word_index_t  read_word_i,
  output logic [127:0] word_pair_o,  // the aligned word pair that contains `read_word_i`
  output logic [63:0]  digest_o
);
  localparam int LaneBits = $clog2(Lanes);
  localparam int IndexBits = $bits(word_index_t);

  for (genvar odd = 0; odd < 2; odd++) begin : g_half
    sprat_pipelined_ram #(.Width(64), .Depth(Lanes * ChunkBytes / 16)) u_chunk (
      .clk_i,
      .write_i(word_valid_i && word_i.kind != ReadKey && word_i.index[0] == 1'(odd)),
      .write_address_i({LaneBits'(word_i.lane), word_i.index[IndexBits-1:1]}),
      .write_data_i(swap_bytes(word_i.data)),
      .read_i, .read_address_i({LaneBits'(read_lane_i), read_word_i[IndexBits-1:1]}),
      .read_data_o(word_pair_o[127-64*odd-:64])
    );
    sprat_pipelined_ram #(.Width(32), .Depth(Lanes * 4)) u_digest (
      .clk_i,
      .write_i(digest_valid_i && digest_index_i[0] == 1'(odd)),
      .write_address_i({LaneBits'(digest_lane_i), digest_index_i[2:1]}),
      .write_data_i(digest_word_i),
      .read_i, .read_address_i({LaneBits'(read_lane_i), read_word_i[1:0]}),
      .read_data_o(digest_o[63-32*odd-:32])
    );
  end

  logic unused;
  assign unused = ^{word_i.last, word_i.failed, digest_lane_i, read_lane_i};
endmodule
