// Assembles a descriptor, and runs every check that does not depend on its key slot.
module sprat_decoder
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
  import sprat_engine_pkg::*;
#(
  parameter int Config = ConfigCompact
) (
  input  logic         clk_i,
  input  logic         rst_ni,
  input  logic [31:0]  buffers_start_i,
  input  logic [31:0]  memory_size_i,

  input  logic         word_valid_i,
  input  read_word_t   word_i,
  input  logic [15:0]  descriptor_index_i,

  output logic         valid_o,
  output decoded_job_t decoded_job_o,
  output job_t         job_o,
  output operands_t    operands_o
);
  localparam logic [15:0] Ciphers = get_cipher_mask(Config) | 16'd1;
  localparam logic [15:0] Hashes = get_hash_mask(Config) | 16'd1;
  localparam int MaxAssociated = DescriptorSequenceHighOffset - DescriptorAssociatedOffset;
  localparam int MaxTag = 32;
  localparam int GcmTag = 16;

  logic [DescriptorBytes/8-1:0][63:0] words_q;
  descriptor_t descriptor;
  logic accept_word, failed_q, checksum_matches;
  lane_t lane_q;
  status_e status_q;

  assign accept_word = word_valid_i && word_i.kind == ReadDescriptor;
  assign descriptor = words_q;

  sprat_descriptor_checksum u_checksum (
    .clk_i, .word_valid_i(accept_word), .is_first_word_i(word_i.index == '0), .word_i(word_i.data),
    .index_i(descriptor_index_i), .matches_o(checksum_matches)
  );

  logic seal, open, install, is_crypto_job, uses_cipher, gcm, has_tag;
  assign seal = descriptor.opcode == 4'(OpcodeSeal);
  assign open = descriptor.opcode == 4'(OpcodeOpen);
  assign install = descriptor.opcode == 4'(OpcodeInstallKey);
  assign is_crypto_job = seal || open;
  assign uses_cipher = descriptor.mode != ModeNone;
  assign gcm = descriptor.mode == ModeGcm;
  assign has_tag = descriptor.tag_length != 0;

  function automatic logic is_opcode_valid();
    if (is_crypto_job) return descriptor.mode < 3'(ModeCount) && (uses_cipher || has_tag);
    if (install) return descriptor.cipher != 0 || descriptor.hash != 0;
    return descriptor.opcode == 4'(OpcodeReleaseKey);
  endfunction

  function automatic logic are_cores_present();
    logic [31:0] lengths = get_key_length_mask(cipher_e'(descriptor.cipher));
    if (!install) return !(is_crypto_job && gcm) || get_ghash_cycles(Config) != 0;
    return Ciphers[descriptor.cipher] && Hashes[descriptor.hash] && (descriptor.cipher == 0 ||
           (descriptor.key_length[2:0] == 0 && lengths[descriptor.key_length[7:3]]));
  endfunction

  function automatic logic are_lengths_valid();
    if (descriptor.length > 16'(MaxLength)) return 1'b0;
    if (descriptor.mode inside {ModeEcb, ModeCbc} && descriptor.length[2:0] != 0) return 1'b0;
    if (!has_tag) return !gcm && descriptor.associated_length == 0 && !descriptor.extended;
    if (descriptor.tag_length < 8'(MinTagLength)) return 1'b0;
    if (descriptor.associated_length > 8'(MaxAssociated)) return 1'b0;
    if (gcm) return descriptor.tag_length <= 8'(GcmTag) && !descriptor.extended;
    return descriptor.tag_length <= 8'(MaxTag) && descriptor.associated_length[2:0] == 0 &&
           !(descriptor.extended && descriptor.length[1:0] != 0);
  endfunction

  // The checked fields arrive first, so the checks advance one pipeline stage with each later word.
  logic opcode_valid_q, slot_valid_q, cores_present_q, lengths_valid_q;
  logic [16:0] padded_bytes_q, total_bytes_q, buffer_bytes_q[2];
  logic [32:0] end_q[2];
  logic [1:0] start_valid_q, buffer_valid_q;
  logic [31:0] start[2];

  assign start = '{descriptor.source, descriptor.destination};

  always_ff @(posedge clk_i) begin
    valid_o <= rst_ni && accept_word && word_i.last;
    if (accept_word) begin
      words_q[word_i.index[2:0]] <= word_i.data;
      {lane_q, failed_q} <= {word_i.lane, word_i.failed};

      opcode_valid_q <= is_opcode_valid();
      slot_valid_q <= descriptor.slot < 8'(Slots);
      cores_present_q <= are_cores_present();
      lengths_valid_q <= !is_crypto_job || are_lengths_valid();

      padded_bytes_q <= (17'(descriptor.length) + 17'd7) & ~17'd7;
      total_bytes_q <= padded_bytes_q + 17'(descriptor.tag_length);
      buffer_bytes_q[0] <= install ? 17'(KeyRecordBytes) : is_crypto_job ? padded_bytes_q : '0;
      buffer_bytes_q[1] <= is_crypto_job ? total_bytes_q : '0;
      for (int n = 0; n < 2; n++) begin
        end_q[n] <= 33'(start[n]) + 33'(buffer_bytes_q[n]);
        start_valid_q[n] <= start[n][2:0] == 0 && start[n] >= buffers_start_i;
        buffer_valid_q[n] <=
            buffer_bytes_q[n] == 0 || (start_valid_q[n] && end_q[n] <= 33'(memory_size_i));
      end

      status_q <= !opcode_valid_q ? StatusBadOpcode :
                  !slot_valid_q ? StatusBadSlot :
                  !cores_present_q ? StatusUnsupported :
                  !lengths_valid_q ? StatusBadLength :
                  buffer_valid_q != '1 ? StatusBadAddress : StatusSuccess;
    end
  end

  assign job_o = '{
    mode: mode_e'(descriptor.mode),
    open: open,
    extended: descriptor.extended,
    slot: slot_t'(descriptor.slot),
    length: length_t'(descriptor.length),
    associated_length: 5'(descriptor.associated_length),
    tag_length: 6'(descriptor.tag_length)
  };
  assign operands_o = '{
    source: descriptor.source[31:3],
    destination: descriptor.destination[31:3],
    sequence_high: descriptor.sequence_high
  };
  assign decoded_job_o = '{
    lane: lane_q,
    status: failed_q ? StatusBusError : checksum_matches ? status_q : StatusStaleDescriptor,
    is_key_job: !is_crypto_job,
    key_job: '{
      install: install,
      slot: job_o.slot,
      cores: '{cipher: cipher_e'(descriptor.cipher), hash: hash_e'(descriptor.hash)},
      key_length: 6'(descriptor.key_length),
      source: operands_o.source
    },
    mode: job_o.mode,
    has_odd_word_count: descriptor.length[3],
    tag_length: job_o.tag_length
  };

  // The sequencer reads the IV and the associated data from the lane's input chunk.
  logic unused;
  assign unused = ^{descriptor.iv, descriptor.associated, descriptor.checksum};
endmodule
