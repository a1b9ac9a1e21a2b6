// Checks a descriptor's CRC-32 as its words arrive. The CRC is seeded with the descriptor's index,
// so the check rejects both a stale entry from before the ring wrapped and a torn read.
module sprat_descriptor_checksum (
  input  logic        clk_i,
  input  logic        word_valid_i,
  input  logic        is_first_word_i,
  input  logic [63:0] word_i,
  input  logic [15:0] index_i,  // valid with the first word
  output logic        matches_o  // valid in the cycle after the last word
);
  // IEEE 802.3, least significant bit first. A message followed by its CRC leaves `Residue`.
  localparam logic [31:0] Polynomial = 32'hedb88320;
  localparam logic [31:0] Residue = 32'hdebb20e3;

  // Bit i of row n is set if input bit i enters CRC bit n. Each CRC bit is then one XOR tree.
  function automatic logic [31:0][63:0] compute_matrix();
    logic [31:0] column = Polynomial;
    for (int i = 63; i >= 0; i--) begin
      for (int n = 0; n < 32; n++) compute_matrix[n][i] = column[n];
      column = (column >> 1) ^ (column[0] ? Polynomial : '0);
    end
  endfunction

  localparam logic [31:0][63:0] Matrix = compute_matrix();

  logic [31:0] crc_q;

  assign matches_o = crc_q == Residue;

  always_ff @(posedge clk_i) begin
    if (word_valid_i) begin
      automatic logic [31:0] crc = is_first_word_i ? ~32'(index_i) : crc_q;
      for (int n = 0; n < 32; n++) crc_q[n] <= ^((word_i ^ 64'(crc)) & Matrix[n]);
    end
  end
endmodule
