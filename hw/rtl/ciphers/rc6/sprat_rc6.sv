// RC6 with 32-bit words and 20 rounds, with the ports of sprat_cipher_core.
//
// Decryption holds its words in reverse order. Both directions then multiply the odd words, update
// the even words, and rotate the block down by one word.
module sprat_rc6
  import sprat_pkg::*;
  import sprat_loop_pkg::*;
#(
  parameter int Rounds = 1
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
  localparam int Steps = 20;
  localparam int ProductCycle = LoopInCycle + MultiplyCycles;
  localparam int RotatedCycle = ProductCycle + 2;
  localparam int LoopOutCycle = RotatedCycle + 1;

  if (Rounds != 1) begin : g_bad_rounds
    $error("Rounds must be 1");
  end

  logic run, wipe, subkey_valid;
  word_t subkey;
  subkey_write_t write;

  sprat_subkey_writer #(.Count(2 * Steps + 4), .First(2)) u_writer (
    .*, .run_o(run), .wipe_o(wipe), .valid_i(subkey_valid), .word_i(subkey), .write_o(write)
  );
  sprat_rc6_schedule u_schedule (
    .clk_i, .run_i(run), .wipe_i(wipe), .key_bytes_i, .key_i,
    .valid_o(subkey_valid), .word_o(subkey)
  );

  logic accept, exit_valid;
  logic [LoopOutCycle:0] valid;
  metadata_t [LoopOutCycle:0] metadata;
  words_t input_block, prepared_q, loop_in, loop_out;
  word_t [1:0] entry_keys, exit_keys, round_keys, rotated_products;

  sprat_loop #(.Cycles(LoopOutCycle - LoopInCycle), .Iterations(Steps)) u_loop (
    .*, .valid_o(valid), .metadata_o(metadata), .input_valid_o(accept), .input_block_o(input_block),
    .prepared_i(prepared_q), .loop_in_o(loop_in), .loop_out_i(loop_out), .exit_valid_o(exit_valid)
  );
  sprat_whitening_keys #(.Words(2), .EntryFirst(1'b0)) u_whitening (
    .clk_i, .write_i(write),
    .entry_read_i(valid[0]), .entry_metadata_i(metadata[0]), .entry_o(entry_keys),
    .exit_read_i(valid[LoopOutCycle-LookupCycles]),
    .exit_metadata_i(metadata[LoopOutCycle-LookupCycles]), .exit_o(exit_keys)
  );
  sprat_subkeys #(.First(4), .Words(2), .Steps(Steps)) u_round_keys (
    .clk_i, .write_i(write), .read_i(valid[ProductCycle-LookupCycles]),
    .metadata_i(metadata[ProductCycle-LookupCycles]), .subkeys_o(round_keys)
  );

  for (genvar n = 0; n < 2; n++) begin : g_half
    word_t product, even, rotate_input_q, post_operand_q[2], rotated_q, updated_q;
    logic [4:0] rotation_q;

    sprat_word_multiplier u_multiplier (
      .clk_i, .valid_i(valid[LoopInCycle+:MultiplyCycles]), .a_i(loop_in[2*n+1]),
      .b_i({loop_in[2*n+1][30:0], 1'b1}), .product_o(product)
    );
    sprat_delay #(.Width(32), .Cycles(MultiplyCycles)) u_even (
      .clk_i, .valid_i(valid[LoopInCycle+:MultiplyCycles]), .data_i(loop_in[2*n]), .data_o(even)
    );
    sprat_delay #(.Width(32), .Cycles(LoopOutCycle - LoopInCycle)) u_odd (
      .clk_i, .valid_i(valid[LoopOutCycle-1:LoopInCycle]), .data_i(loop_in[2*n+1]),
      .data_o(loop_out[2*n])
    );

    assign rotated_products[n] = {product[26:0], product[31:27]};
    assign loop_out[(2*n+3)%4] = updated_q;

    always_ff @(posedge clk_i) begin
      if (valid[ProductCycle] && metadata[ProductCycle].decrypt) begin
        {rotate_input_q, rotation_q, post_operand_q[0]} <=
            {even - round_keys[n], -rotated_products[n][4:0], rotated_products[1-n]};
      end else if (valid[ProductCycle]) begin
        {rotate_input_q, rotation_q, post_operand_q[0]} <=
            {even ^ rotated_products[n], rotated_products[1-n][4:0], round_keys[n]};
      end
      if (valid[ProductCycle+1])
        {rotated_q, post_operand_q[1]} <=
            {rotate_left(rotate_input_q, rotation_q), post_operand_q[0]};
      if (valid[RotatedCycle]) begin
        updated_q <= metadata[RotatedCycle].decrypt ? rotated_q ^ post_operand_q[1]
            : rotated_q + post_operand_q[1];
      end
    end
  end

  function automatic words_t apply_whitening(words_t words, int first, word_t [1:0] keys,
                                             logic decrypt);
    apply_whitening = words;
    for (int n = 0; n < 2; n++) begin
      apply_whitening[first+2*n] =
          add_or_subtract(words[first+2*n], keys[decrypt ? 1 - n : n], decrypt);
    end
  endfunction

  always_ff @(posedge clk_i) begin
    if (accept) begin
      automatic logic decrypt = metadata[InputCycle].decrypt;
      prepared_q <= apply_whitening(reverse_words_if(decrypt, swap_endianness(input_block)), 1,
                                    entry_keys, decrypt);
    end
    if (exit_valid) begin
      automatic logic decrypt = metadata[LoopOutCycle].decrypt;
      out_block_o <= swap_endianness(
          reverse_words_if(decrypt, apply_whitening(loop_out, 0, exit_keys, decrypt)));
    end
  end

  logic unused;
  assign unused = ^{valid, metadata};
endmodule
