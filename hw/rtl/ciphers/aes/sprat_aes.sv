// AES-128, -192 and -256 (FIPS 197), encryption and decryption, with the ports of
// sprat_cipher_core.
//
// `Rounds` rounds form a ring, which holds three blocks per round. A block makes as many complete
// iterations as its key size requires, and a new block enters in any cycle in which none
// recirculates. A block thus costs one cycle per iteration, and its latency is 3 * Rounds *
// iterations + 3 cycles.
module sprat_aes
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
  import sprat_aes_pkg::*;
#(
  parameter int Rounds = 1  // 1 to 14
) (
  input  logic         clk_i,
  input  logic         rst_ni,

  input  logic         key_start_i,
  input  logic         key_erase_i,
  input  slot_t        key_slot_i,
  input  logic [5:0]   key_bytes_i,
  input  logic [255:0] key_i,
  output logic         key_done_o,

  input  logic         in_valid_i,
  output logic         in_ready_o,
  input  lane_t        in_lane_i,
  input  slot_t        in_slot_i,
  input  logic         in_decrypt_i,
  input  logic [127:0] in_block_i,

  output logic         out_valid_o,
  output lane_t        out_lane_o,
  output logic [127:0] out_block_o
);
  localparam int FirstRound = get_first_round(Rounds);

  logic accept;
  logic [Rounds:0] key_write;
  key_write_t key_write_data;
  key_size_t new_key_size, key_size;
  logic [127:0] first_key;

  assign accept = in_valid_i && in_ready_o;

  sprat_aes_key_schedule #(.Rounds(Rounds)) u_key_schedule (
    .*, .key_size_o(new_key_size), .write_o(key_write), .write_data_o(key_write_data)
  );
  sprat_ram #(.Width($bits(key_size_t)), .Depth(Slots)) u_key_sizes (
    .clk_i, .write_i(key_write[0]), .write_address_i(key_write_data.address.slot),
    .write_data_i(new_key_size),
    .read_i(in_valid_i), .read_address_i(in_slot_i), .read_data_o(key_size)
  );

  if (FirstRound == 1) begin : g_first_key
    sprat_aes_key_store #(.IterationBits(0)) u_keys (
      .clk_i, .write_i(key_write[0]), .write_data_i(key_write_data), .read_i(in_valid_i),
      .read_address_i({in_slot_i, in_decrypt_i, iteration_t'(0)}), .key_o(first_key)
    );
  end else begin : g_no_first_key
    assign first_key = '0;
  end

  // Input stages: read the key size, and add the first round key.

  logic [1:0] input_valid_q;
  header_t header_q[2];
  logic [127:0] block_q[2];

  always_ff @(posedge clk_i) begin
    input_valid_q <= {input_valid_q[0], accept};
    if (in_valid_i) begin
      header_q[0] <= '{lane: in_lane_i, slot: in_slot_i, decrypt: in_decrypt_i,
                       substitutes: FirstRound == 1, default: '0};
      block_q[0] <= mirror_state(in_block_i, in_decrypt_i);
    end
    if (input_valid_q[0]) begin
      header_q[1] <= header_q[0];
      header_q[1].key_size <= key_size;
      // Every round in the ring applies ShiftRows, so this cancels it for round 0.
      block_q[1] <= FirstRound == 1 ? block_q[0] ^ first_key : shift_rows(block_q[0], -1);
    end
    if (!rst_ni) input_valid_q <= '0;
  end

  // The ring.

  logic last_valid, recirculate;
  header_t last_header;
  logic [127:0] last_state;

  for (genvar n = 0; n < Rounds; n++) begin : g_round
    logic in_valid, out_valid, slot_free;
    header_t in_header, out_header;
    logic [127:0] in_state, out_state;

    if (n == 0) begin : g_first
      assign in_valid  = input_valid_q[1] || recirculate;
      assign in_header = input_valid_q[1] ? header_q[1] : last_header;
      assign in_state  = input_valid_q[1] ? block_q[1] : last_state;
    end else begin : g_later
      assign in_valid  = g_round[n-1].out_valid;
      assign in_header = g_round[n-1].out_header;
      assign in_state  = g_round[n-1].out_state;
    end

    sprat_aes_round #(.Rounds(Rounds), .Index(n)) u_round (
      .clk_i, .rst_ni, .key_write_i(key_write[n+1]), .key_write_data_i(key_write_data),
      .in_valid_i(in_valid), .in_header_i(in_header), .in_state_i(in_state),
      .slot_free_o(slot_free), .out_valid_o(out_valid), .out_header_o(out_header),
      .out_state_o(out_state)
    );

    if (n == Rounds - 1) begin : g_last
      assign {in_ready_o, last_valid, last_header} = {slot_free, out_valid, out_header};
      assign last_state = out_state;
    end else begin : g_earlier
      logic unused;
      assign unused = slot_free;
    end
  end

  assign recirculate = last_valid && last_header.substitutes;

  // Output stage: undo the ShiftRows of the idle rounds in the last iteration.

  function automatic int count_idle_rounds(key_size_t size);
    return FirstRound + get_iteration_count(Rounds, size) * Rounds - 1 - get_round_count(size);
  endfunction
  localparam int Idle128 = count_idle_rounds(0), Idle192 = count_idle_rounds(1),
      Idle256 = count_idle_rounds(2);

  function automatic logic [127:0] undo_shift_rows(logic [127:0] state, key_size_t size);
    if (size[1]) return shift_rows(state, -Idle256);
    return size[0] ? shift_rows(state, -Idle192) : shift_rows(state, -Idle128);
  endfunction

  always_ff @(posedge clk_i) begin
    out_valid_o <= rst_ni && last_valid && !recirculate;
    if (last_valid && !recirculate) begin
      out_lane_o  <= last_header.lane;
      out_block_o <=
          mirror_state(undo_shift_rows(last_state, last_header.key_size), last_header.decrypt);
    end
  end

`ifndef SYNTHESIS
  always_ff @(posedge clk_i) begin
    if (rst_ni) assert (!(input_valid_q[1] && recirculate))
        else $error("two blocks collide in the ring");
  end
`endif
endmodule
