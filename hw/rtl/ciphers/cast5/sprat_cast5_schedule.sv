// The 16 masks and then the 16 rotations, for sprat_subkey_writer. Each line of RFC 2144 section
// 2.4 is the XOR of five lookups, which are made one at a time.
module sprat_cast5_schedule
  import sprat_loop_pkg::*;
  import sprat_cast5_sbox_pkg::*;
(
  input  logic         clk_i,
  input  logic         run_i,
  input  logic         wipe_i,
  input  logic [127:0] key_i,
  output logic         valid_o,
  output word_t        word_o
);
  // The bytes that each line looks up: 00 to 0f are x, and 10 to 1f are z. Four lines that make z
  // or x alternate with four that make subkeys.
  localparam logic [159:0] ToZ = 160'h0d0f0c0e08_101211130a_1716151409_1a191b180b;
  localparam logic [159:0] ToX = 160'h1517141610_0002010312_0706050411_0a090b0813;
  localparam logic [31:0][4:0][7:0] Lines = {
    ToZ, 160'h1819171612_1a1b151416_1c1d131219_1e1f11101c,
    ToX, 160'h03020c0d08_01000e0f0d_0706080903_05040a0b07,
    ToZ, 160'h13121c1d19_11101e1f1c_1716181912_15141a1b16,
    ToX, 160'h0809070603_0a0b050407_0c0d030208_0e0f01000d
  };
  // The word that a line of ToZ or ToX starts from.
  localparam logic [2:0] Bases[8] = '{0, 2, 3, 1, 6, 4, 5, 7};
  localparam int Lookups = 5;
  localparam int LookupDoneCycle = 3 + LookupCycles;
  localparam int CycleCount = LookupDoneCycle + Lookups + 1;

  logic [7:0][31:0] state_q;
  logic [CycleCount-1:0] cycle_q;
  logic [4:0] line_q, byte_index_q;
  logic [Lookups-1:0][4:0] byte_indices_q;
  logic [1:0] sbox_index_q;
  logic [7:0] byte_q;
  logic is_loaded_q, makes_subkey;
  word_t lookup_data;

  assign makes_subkey = line_q[2];

  sprat_rom #(.Depth(1024), .Words(ScheduleBoxes)) u_sboxes (
    .clk_i, .read_i(run_i || wipe_i), .address_i({sbox_index_q, byte_q}), .word_o(lookup_data)
  );

  always_ff @(posedge clk_i) begin
    if (wipe_i) begin
      {state_q, cycle_q, line_q, byte_index_q, byte_indices_q, sbox_index_q, byte_q, is_loaded_q,
       valid_o, word_o} <= '0;
    end else if (run_i && !is_loaded_q) begin
      for (int n = 0; n < 4; n++) state_q[n] <= key_i[127-32*n-:32];
      {is_loaded_q, cycle_q[0]} <= '1;
    end else if (run_i) begin
      cycle_q <= {cycle_q[CycleCount-2:0], cycle_q[CycleCount-1]};
      {byte_indices_q, byte_index_q} <= {5'b0, byte_indices_q};
      byte_q <= state_q[byte_index_q[4:2]][{~byte_index_q[1:0], 3'b0}+:8];
      // Four lookups use the S-boxes in order. The line number selects the fifth S-box.
      sbox_index_q <=
          cycle_q[2] ? '0 : cycle_q[6] ? line_q[1:0] ^ {!makes_subkey, 1'b0} : sbox_index_q + 1'b1;
      if (cycle_q[LookupDoneCycle+:Lookups] != '0) word_o <= word_o ^ lookup_data;
      valid_o <= cycle_q[CycleCount-2] && makes_subkey;

      if (cycle_q[0]) begin
        for (int n = 0; n < Lookups; n++) byte_indices_q[n] <= Lines[31-line_q][Lookups-1-n][4:0];
        word_o <= makes_subkey ? '0 : state_q[Bases[{line_q[3], line_q[1:0]}]];
      end
      if (cycle_q[CycleCount-1]) begin
        line_q <= line_q + 1'b1;
        for (int n = 0; n < 8; n++) begin
          if (!makes_subkey && {!line_q[3], line_q[1:0]} == 3'(n)) state_q[n] <= word_o;
        end
      end
    end
  end
endmodule
