// A configuration's cipher cores in parallel, with FIFOs and a round-robin arbiter for their
// results. CipherNone returns zeros.
module sprat_cipher_bank
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
#(
  parameter int Config = ConfigCompact
) (
  input  logic                   clk_i,
  input  logic                   rst_ni,

  input  logic [CipherCount-1:1] key_start_i,
  input  logic                   key_erase_i,
  input  slot_t                  key_slot_i,
  input  logic [5:0]             key_bytes_i,
  input  logic [255:0]           key_i,
  output logic [CipherCount-1:1] key_done_o,

  input  logic [CipherCount-1:0] in_valid_i,
  input  lane_t                  in_lane_i,
  input  slot_t                  in_slot_i,
  input  logic                   in_decrypt_i,
  input  logic [127:0]           in_block_i,

  input  logic                   hold_i,
  output logic                   out_valid_o,
  output lane_t                  out_lane_o,
  output logic [127:0]           out_block_o
);
  localparam int Lanes = get_lane_count(Config);
  localparam logic [CipherCount-1:0] Present = CipherCount'(get_cipher_mask(Config)) | 1;
  localparam int WideCycles = get_ghash_cycles(Config) != 0 ? get_ghash_cycles(Config) : 2;

  logic [CipherCount-1:0] result_valid, is_wide, grant_q, pop;
  lane_t lane[CipherCount];
  logic [127:0] block[CipherCount];
  logic [$clog2(WideCycles):0] gap_cycles_q;
  logic output_enable_q;

  sprat_fifo #(.Width($bits(lane_t)), .Depth(Lanes)) u_passthrough (
    .clk_i, .rst_ni, .in_valid_i(in_valid_i[CipherNone]), .in_data_i(in_lane_i),
    .out_valid_o(result_valid[CipherNone]), .out_ready_i(pop[CipherNone]),
    .out_data_o(lane[CipherNone])
  );
  assign {is_wide[CipherNone], block[CipherNone]} = '0;

  for (genvar n = 1; n < CipherCount; n++) begin : g_cipher
    localparam int Rounds = get_cipher_rounds(Config, cipher_e'(n));
    localparam int Bits = 8 * get_block_bytes(cipher_e'(n));

    if (Rounds != 0) begin : g_present
      logic core_valid, ready, decrypt, done;
      lane_t core_lane, done_lane;
      slot_t slot;
      logic [Bits-1:0] core_block, done_block, result_block;

      sprat_fifo #(.Width($bits(lane_t) + $bits(slot_t) + 1 + Bits), .Depth(Lanes)) u_input_fifo (
        .clk_i, .rst_ni, .in_valid_i(in_valid_i[n]),
        .in_data_i({in_lane_i, in_slot_i, in_decrypt_i, in_block_i[127-:Bits]}),
        .out_valid_o(core_valid), .out_ready_i(ready),
        .out_data_o({core_lane, slot, decrypt, core_block})
      );
      sprat_cipher_core #(
        .Cipher(cipher_e'(n)), .Rounds(Rounds),
        .Architecture(get_cipher_architecture(Config, cipher_e'(n)))
      ) u_core (
        .clk_i, .rst_ni, .key_erase_i, .key_slot_i, .key_bytes_i, .key_i,
        .key_start_i(key_start_i[n]), .key_done_o(key_done_o[n]),
        .in_valid_i(core_valid), .in_ready_o(ready), .in_lane_i(core_lane), .in_slot_i(slot),
        .in_decrypt_i(decrypt), .in_block_i(core_block),
        .out_valid_o(done), .out_lane_o(done_lane), .out_block_o(done_block)
      );
      sprat_fifo #(.Width($bits(lane_t) + Bits), .Depth(Lanes)) u_output_fifo (
        .clk_i, .rst_ni, .in_valid_i(done), .in_data_i({done_lane, done_block}),
        .out_valid_o(result_valid[n]), .out_ready_i(pop[n]), .out_data_o({lane[n], result_block})
      );
      assign block[n] = 128'(result_block) << (128 - Bits);
      assign is_wide[n]  = Bits == 128;
    end else begin : g_absent
      assign {key_done_o[n], result_valid[n], is_wide[n], lane[n], block[n]} = '0;
    end
  end

  // Some inputs are unused, depending on which cores are present.
  logic unused;
  assign unused = ^{key_start_i, in_valid_i, in_block_i};

  assign pop = output_enable_q ? grant_q : '0;

  // The grant moves to another core as soon as one has a result. It is computed one cycle ahead, so
  // that no FIFO's clock enable depends combinationally on the other FIFOs.
  function automatic logic [CipherCount-1:0] select_next_grant();
    select_next_grant = grant_q;
    for (int step = CipherCount - 1; step > 0; step--) begin
      for (int n = 0; n < CipherCount; n++) begin
        if (Present[n] && Present[(n+step)%CipherCount]) begin
          if (grant_q[n] && result_valid[(n+step)%CipherCount])
            select_next_grant = 1 << (n + step) % CipherCount;
        end
      end
    end
  endfunction

  always_ff @(posedge clk_i) begin
    if (output_enable_q) grant_q <= select_next_grant() & Present;
    out_valid_o <= |(pop & result_valid);
    for (int n = 0; n < CipherCount; n++) begin
      if (Present[n] && grant_q[n]) {out_lane_o, out_block_o} <= {lane[n], block[n]};
    end

    // A 16-byte result is followed by the idle cycles that the GCM multiplier or a 64-bit bus
    // needs.
    output_enable_q <= !hold_i && gap_cycles_q >> 1 == 0;
    if (gap_cycles_q != 0) gap_cycles_q <= gap_cycles_q - 1'b1;
    if (WideCycles > 1 && |(pop & result_valid & is_wide)) begin
      gap_cycles_q <= $bits(gap_cycles_q)'(WideCycles - 1);
      output_enable_q <= 1'b0;
    end

    if (!rst_ni) begin
      grant_q <= 1;
      {gap_cycles_q, output_enable_q, out_valid_o} <= '0;
    end
  end
endmodule
