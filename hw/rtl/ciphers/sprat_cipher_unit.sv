// ECB, CBC, CTR and GCM over any cipher core, for interleaved packets.
//
// A lane has at most one block in flight, so a chaining dependency never stalls a pipeline: other
// lanes fill it. A block is always accepted, and produces one result with its `user` bits. The
// counter modes require 16-byte blocks. The key ports are as in sprat_cipher_core.
module sprat_cipher_unit
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
#(
  parameter int Config   = ConfigCompact,
  parameter int UserBits = 1
) (
  input  logic                clk_i,
  input  logic                rst_ni,

  input  logic                key_start_i,
  input  key_op_e             key_op_i,
  input  cipher_e             key_cipher_i,
  input  slot_t               key_slot_i,
  input  logic [5:0]          key_bytes_i,
  input  logic [255:0]        key_i,
  output logic                key_done_o,

  input  logic                in_valid_i,
  input  lane_t               in_lane_i,
  input  cipher_e             in_cipher_i,
  input  slot_t               in_slot_i,
  input  block_op_e           in_op_i,
  input  logic                in_decrypt_i,
  input  logic [4:0]          in_bytes_i,  // result bytes beyond this count are zero
  input  logic [127:0]        in_block_i,
  input  logic [UserBits-1:0] in_user_i,

  // Up to 6 more results may follow the rising edge of `hold_i`. A result holds until the next.
  input  logic                hold_i,
  output logic                out_valid_o,
  output lane_t               out_lane_o,
  output logic [127:0]        out_block_o,
  output logic [127:0]        out_ciphertext_o,  // the ciphertext, which a MAC covers
  output logic [UserBits-1:0] out_user_o
);
  localparam int Lanes = get_lane_count(Config);
  localparam int LaneBits = $clog2(Lanes);
  localparam int GhashCycles = get_ghash_cycles(Config);

  function automatic int get_max_block_bits();
    localparam logic [15:0] PresentCores = get_cipher_mask(Config);
    get_max_block_bits = 64;
    for (int n = 1; n < CipherCount; n++) begin
      if (PresentCores[n] && get_block_bytes(cipher_e'(n)) == 16) get_max_block_bits = 128;
    end
  endfunction
  localparam int Bits = get_max_block_bits();

  typedef logic [Bits-1:0] block_t;

  typedef struct packed {
    lane_t               lane;
    cipher_e             cipher;
    slot_t               slot;
    block_op_e           op;
    logic                decrypt;
    logic [4:0]          bytes;
    logic [UserBits-1:0] user;
  } request_t;

  // Control signals for the stages after the core.
  typedef struct packed {
    logic                add_block;
    logic                add_chain;
    logic                add_sum;
    logic                block_is_ciphertext;
    logic                updates_chain;
    logic                uses_counter;
    logic                starts_hash;
    logic                updates_hash;
    logic [Bits/8-1:0]   byte_mask;
    logic [UserBits-1:0] user;
  } control_t;

  function automatic control_t decode_request(request_t request);
    logic unused_fields = ^{request.lane, request.slot};
    logic uses_counter = request.op inside {BlockCtr, BlockGcm};
    logic is_wide = get_block_bytes(request.cipher) == 16;
    return '{
      add_block: uses_counter || request.op inside {BlockPass, BlockGcmTag},
      add_chain: request.op == BlockCbc && request.decrypt,
      add_sum: request.op == BlockGcmTag,
      block_is_ciphertext: request.decrypt || request.op inside {BlockStart, BlockGcmAbsorb},
      updates_chain: uses_counter || request.op inside {BlockStart, BlockCbc},
      uses_counter: uses_counter,
      starts_hash: request.op == BlockStart && is_wide,
      updates_hash: request.op inside {BlockGcm, BlockGcmAbsorb},
      byte_mask: ~({(Bits / 8) {1'b1}} >> request.bytes),
      user: request.user
    };
  endfunction

  function automatic block_t mask_bytes(block_t block, logic [Bits/8-1:0] byte_mask);
    for (int n = 0; n < Bits / 8; n++) mask_bytes[8*n+:8] = byte_mask[n] ? block[8*n+:8] : '0;
  endfunction

  logic [CipherCount-1:1] core_start, core_done;
  logic core_erase, flushing, dummy_valid;
  cipher_e dummy_cipher;
  lane_t dummy_lane;

  // Before the core: read the lane's chaining value, and XOR it into the block.

  logic [2:0] input_valid_q;
  request_t request_q[3];
  block_t block_q[3];
  block_t chain, core_block_q;
  logic use_block_q, use_chain_q, first_counter_q;
  logic [CipherCount-1:0] core_valid_q;
  lane_t core_lane_q;
  slot_t core_slot_q;
  logic core_decrypt_q;

  always_ff @(posedge clk_i) begin
    input_valid_q <= {input_valid_q[1:0], in_valid_i || dummy_valid};
    if (flushing) begin
      request_q[0] <= '{lane: dummy_lane, cipher: dummy_cipher, slot: key_slot_i, op: BlockStart,
                        decrypt: dummy_lane[0], bytes: 16, user: '0};
    end else if (in_valid_i) begin
      request_q[0] <= '{lane: in_lane_i, cipher: in_cipher_i, slot: in_slot_i, op: in_op_i,
                        decrypt: in_decrypt_i, bytes: in_bytes_i, user: in_user_i};
    end
    if (in_valid_i) block_q[0] <= in_block_i[127-:Bits];
    if (input_valid_q[0]) {request_q[1], block_q[1]} <= {request_q[0], block_q[0]};
    if (input_valid_q[1]) begin
      {request_q[2], block_q[2]} <= {request_q[1], block_q[1]};
      use_block_q <= request_q[1].op inside {BlockEcb, BlockCbc};
      use_chain_q <= request_q[1].op inside {BlockCtr, BlockGcm, BlockGcmTag} ||
                     (request_q[1].op == BlockCbc && !request_q[1].decrypt);
      first_counter_q <= GhashCycles != 0 && request_q[1].op == BlockGcmTag;
    end
    core_valid_q <= input_valid_q[2] ? 1 << request_q[2].cipher : '0;
    if (input_valid_q[2]) begin
      core_block_q <= (use_block_q ? block_q[2] : '0) ^ (use_chain_q ? chain : '0);
      if (first_counter_q) core_block_q[31:0] <= 1;
      core_decrypt_q <= request_q[2].decrypt && (use_block_q || flushing);
      {core_lane_q, core_slot_q} <= {request_q[2].lane, request_q[2].slot};
    end
    if (!rst_ni) {input_valid_q, core_valid_q} <= '0;
  end

  logic hold_q, core_done_valid;
  lane_t core_result_lane;
  logic [127:0] core_result;

  sprat_cipher_bank #(.Config(Config)) u_bank (
    .clk_i, .rst_ni, .key_slot_i, .key_bytes_i, .key_i,
    .key_start_i(core_start), .key_erase_i(core_erase), .key_done_o(core_done),
    .in_valid_i(core_valid_q), .in_lane_i(core_lane_q),
    .in_slot_i(core_slot_q), .in_decrypt_i(core_decrypt_q),
    .in_block_i(128'(core_block_q) << (128 - Bits)),
    .hold_i(hold_q), .out_valid_o(core_done_valid), .out_lane_o(core_result_lane),
    .out_block_o(core_result)
  );

  // After the core: read the saved inputs, finish the block, and update the chaining value.

  logic [2:0] exit_valid_q;
  lane_t lane_q[3];
  block_t core_result_q[2];
  block_t saved_block, saved_chain, result, result_q, ciphertext_q, counter_q;
  control_t control, control_q;
  logic [127:0] sum;

  sprat_pipelined_ram #(.Width($bits(control_t) + 2 * Bits), .Depth(Lanes)) u_saved_inputs (
    .clk_i,
    .write_i(input_valid_q[2]), .write_address_i(LaneBits'(request_q[2].lane)),
    .write_data_i({decode_request(request_q[2]), block_q[2], chain}),
    .read_i(core_done_valid), .read_address_i(LaneBits'(core_result_lane)),
    .read_data_o({control, saved_block, saved_chain})
  );
  sprat_pipelined_ram #(.Width(Bits), .Depth(Lanes)) u_chains (
    .clk_i,
    .write_i(exit_valid_q[2] && control_q.updates_chain), .write_address_i(LaneBits'(lane_q[2])),
    .write_data_i(control_q.uses_counter ? counter_q : ciphertext_q),
    .read_i(input_valid_q[0]), .read_address_i(LaneBits'(request_q[0].lane)), .read_data_o(chain)
  );

  assign result = core_result_q[1] ^ (control.add_block ? saved_block : '0) ^
                  (control.add_chain ? saved_chain : '0) ^ (control.add_sum ? sum[127-:Bits] : '0);

  always_ff @(posedge clk_i) begin
    hold_q <= hold_i;
    exit_valid_q <= {exit_valid_q[1:0], core_done_valid};
    out_valid_o <= exit_valid_q[1] && !flushing;
    if (core_done_valid)
      {lane_q[0], core_result_q[0]} <= {core_result_lane, core_result[127-:Bits]};
    if (exit_valid_q[0]) {lane_q[1], core_result_q[1]} <= {lane_q[0], core_result_q[0]};
    if (exit_valid_q[1]) begin
      {lane_q[2], control_q} <= {lane_q[1], control};
      result_q <= mask_bytes(result, control.byte_mask);
      ciphertext_q <=
          mask_bytes(control.block_is_ciphertext ? saved_block : result, control.byte_mask);
      counter_q <= saved_chain;
      counter_q[31:0] <= saved_chain[31:0] + 1'b1;
    end
    if (!rst_ni) {exit_valid_q, out_valid_o} <= '0;
  end

  assign out_lane_o = lane_q[2];
  assign out_block_o = 128'(result_q) << (128 - Bits);
  assign out_ciphertext_o = 128'(ciphertext_q) << (128 - Bits);
  assign out_user_o = control_q.user;

  if (GhashCycles != 0) begin : g_gcm
    sprat_ghash #(.Lanes(Lanes), .Cycles(GhashCycles)) u_ghash (
      .clk_i, .rst_ni, .read_i(core_done_valid), .read_lane_i(core_result_lane), .sum_o(sum),
      .start_i(exit_valid_q[2] && control_q.starts_hash),
      .absorb_i(exit_valid_q[2] && control_q.updates_hash), .lane_i(lane_q[2]),
      .block_i(control_q.starts_hash ? out_block_o : out_ciphertext_o)
    );
  end else begin : g_no_gcm
    assign sum = '0;
  end

  sprat_cipher_key_control #(.Config(Config)) u_key_control (
    .clk_i, .rst_ni, .key_start_i, .key_op_i, .key_cipher_i, .key_done_o,
    .core_start_o(core_start), .core_erase_o(core_erase), .core_done_i(core_done),
    .flushing_o(flushing), .dummy_valid_o(dummy_valid),
    .dummy_cipher_o(dummy_cipher), .dummy_lane_o(dummy_lane), .dummy_done_i(exit_valid_q[2])
  );

  // Without a 16-byte cipher, the low halves and the GCM flags are unused.
  logic unused;
  assign unused = ^{in_block_i, core_result, sum, control_q};
endmodule
