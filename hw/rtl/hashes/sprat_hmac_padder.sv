// Converts a job into a block for a core, one word per cycle. Selects the input state, and applies
// the padding and length (RFC 1321, FIPS 180-4) or ipad and opad (RFC 2104) to the message.
module sprat_hmac_padder
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
  import sprat_hash_pkg::*;
(
  input  logic                 clk_i,
  input  logic                 rst_ni,
  input  hash_traits_t         traits_i[HashCount],

  input  logic                 start_i,  // at least 16 cycles after the previous start
  input  hash_job_t            job_i,

  // The job's lane and slot are read together, with a latency of two cycles.
  output logic                 read_o,
  output logic [3:0]           ring_word_o,
  output logic [3:0]           key_word_o,  // the inner state, then the outer
  output logic [2:0]           chain_word_o,
  input  logic [63:0]          ring_i,
  input  hash_word_t           key_i,
  input  hash_word_t           chain_i,

  output hash_job_t            job_o,  // valid from the first read until word 11 is output
  output logic [HashCount-1:0] valid_o,
  output logic [3:0]           index_o,
  output hash_word_t           message_o,
  output hash_word_t           state_o
);
  localparam logic [7:0] InnerPad = 8'h36, OuterPad = 8'h5c;

  typedef enum logic [1:0] {FromInitial, FromKey, FromChain} source_e;

  // Control signals that are constant for a block.
  typedef struct packed {
    source_e    source;  // of the state
    logic       outer;   // hashes the chaining value, starting from the key's outer state
    logic       ring_half;
    logic [6:0] message_bytes;
    logic       has_marker;  // the padding's 1 bit follows the message
    logic       has_length;
    logic [7:0] pad;
  } block_control_t;

  // Control signals for one word. The masks have one bit per byte.
  typedef struct packed {
    hash_e      hash;
    logic [3:0] index;
    logic       outer;
    logic       little_endian;
    logic [3:0] message_mask;
    logic [3:0] marker_mask;
    logic       is_length;
    logic [7:0] pad;
  } word_control_t;

  function automatic block_control_t decode_pass(hash_pass_e pass, hash_e hash, length_t length);
    block_control_t control = '{source: FromInitial, default: '0};
    unique case (pass)
      PassBody: begin
        control.source = length[13:6] == 1 ? FromKey : FromChain;
        control.ring_half = !length[6];
        control.message_bytes = 64;
      end
      PassTail: begin
        control.source = length[13:6] == 0 ? FromKey : FromChain;
        control.ring_half = length[6];
        control.message_bytes = 7'(length[5:0]);
        control.has_marker = 1'b1;
        control.has_length = is_length_in_tail_block(length[5:0]);
      end
      PassLength: {control.source, control.has_length} = {FromChain, 1'b1};
      PassOuter: begin
        control.source = FromKey;
        control.message_bytes = 7'(get_digest_bytes(hash));
        {control.outer, control.has_marker, control.has_length} = '1;
      end
      PassInnerKey: {control.message_bytes, control.pad} = {7'd64, InnerPad};
      PassOuterKey: {control.message_bytes, control.pad} = {7'd64, OuterPad};
      default: ;
    endcase
    return control;
  endfunction

  // Bit n of `mask` selects byte n in message order; bit n of the result selects bits [8n+7:8n].
  function automatic logic [3:0] reorder_mask(logic [3:0] mask, logic little_endian);
    return little_endian ? mask : {mask[0], mask[1], mask[2], mask[3]};
  endfunction

  function automatic hash_word_t expand_mask(logic [3:0] mask);
    return {{8{mask[3]}}, {8{mask[2]}}, {8{mask[1]}}, {8{mask[0]}}};
  endfunction

  block_control_t block_control_q;
  logic [3:0] index_q;
  logic in_message_q;  // the word at `index_q` is not past the end of the message
  logic [3:1] valid_q;
  word_control_t word_control_q[3:1];
  length_t hashed_bytes_q;
  hash_word_t initial_q, raw_q, state_q;

  assign ring_word_o  = {block_control_q.ring_half, index_q[3:1]};
  assign key_word_o   = {block_control_q.outer, index_q[2:0]};
  assign chain_word_o = index_q[2:0];

  always_ff @(posedge clk_i) begin
    if (read_o) begin
      automatic logic little_endian = traits_i[job_o.hash].little_endian;
      automatic logic is_message_end = block_control_q.message_bytes[6:2] == 5'(index_q);
      automatic logic [1:0] tail_bytes = block_control_q.message_bytes[1:0];

      word_control_q[1] <= '{
        hash: job_o.hash, index: index_q, outer: block_control_q.outer,
        little_endian: little_endian,
        message_mask: reorder_mask(is_message_end ? ~(4'hf << tail_bytes) : {4{in_message_q}},
                                   little_endian),
        marker_mask: reorder_mask(4'(is_message_end && block_control_q.has_marker) << tail_bytes,
                                  little_endian),
        // The high word of the length is zero for every supported message size.
        is_length: block_control_q.has_length && index_q == {3'b111, !little_endian},
        pad: block_control_q.pad
      };
      if (is_message_end) in_message_q <= 1'b0;
      // Set late, since the previous block's length is still in use. Includes the key block.
      if (index_q[3]) begin
        hashed_bytes_q <=
            (block_control_q.outer ? length_t'(block_control_q.message_bytes) : job_o.length)
            + 14'd64;
      end
      index_q <= index_q + 1'b1;
      read_o <= index_q != '1;
    end

    if (start_i) begin
      {read_o, index_q, in_message_q, job_o} <= {1'b1, 4'd0, 1'b1, job_i};
      block_control_q <= decode_pass(job_i.pass, job_i.hash, job_i.length);
    end

    if (valid_q[1]) begin
      word_control_q[2] <= word_control_q[1];
      initial_q <= traits_i[job_o.hash].initial_state[word_control_q[1].index[2:0]];
    end

    if (valid_q[2]) begin
      automatic logic [31:0] bytes = word_control_q[2].index[0] ? ring_i[31:0] : ring_i[63:32];

      word_control_q[3] <= word_control_q[2];
      raw_q <= word_control_q[2].outer ? chain_i
          : word_control_q[2].little_endian ? swap_bytes(bytes) : bytes;
      state_q <= block_control_q.source == FromKey   ? key_i :
                 block_control_q.source == FromChain ? chain_i : initial_q;
    end

    valid_o <= '0;
    if (valid_q[3]) begin
      valid_o <= HashCount'(1) << word_control_q[3].hash;
      index_o <= word_control_q[3].index;
      state_o <= state_q;
      message_o <= (raw_q & expand_mask(word_control_q[3].message_mask))
          ^ {4{word_control_q[3].pad}} | 32'h80808080 & expand_mask(word_control_q[3].marker_mask)
          | (word_control_q[3].is_length ? 32'({hashed_bytes_q, 3'd0}) : '0);
    end

    valid_q <= {valid_q[2:1], read_o};
    if (!rst_ni) {read_o, valid_q, valid_o} <= '0;
  end
endmodule
