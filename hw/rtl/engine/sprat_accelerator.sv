// The top level: registers on AXI4-Lite, packet memory on AXI4, and one interrupt.
module sprat_accelerator
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
  import sprat_engine_pkg::*;
#(
  parameter int Config = ConfigCompact
) (
  input  logic        clk_i,
  input  logic        rst_ni,  // synchronous
  output logic        interrupt_o,

  // The bus ports keep the AXI signal names, which vendor tools and bus models use to infer the
  // interfaces.
  input  logic        s_axil_awvalid,
  output logic        s_axil_awready,
  input  logic [11:0] s_axil_awaddr,
  input  logic        s_axil_wvalid,
  output logic        s_axil_wready,
  input  logic [31:0] s_axil_wdata,
  input  logic [3:0]  s_axil_wstrb,
  output logic        s_axil_bvalid,
  input  logic        s_axil_bready,
  output logic [1:0]  s_axil_bresp,
  input  logic        s_axil_arvalid,
  output logic        s_axil_arready,
  input  logic [11:0] s_axil_araddr,
  output logic        s_axil_rvalid,
  input  logic        s_axil_rready,
  output logic [31:0] s_axil_rdata,
  output logic [1:0]  s_axil_rresp,

  output logic        m_axi_awvalid,
  input  logic        m_axi_awready,
  output logic        m_axi_awid,
  output logic [63:0] m_axi_awaddr,
  output logic [7:0]  m_axi_awlen,
  output logic [2:0]  m_axi_awsize,
  output logic [1:0]  m_axi_awburst,
  output logic        m_axi_wvalid,
  input  logic        m_axi_wready,
  output logic [63:0] m_axi_wdata,
  output logic [7:0]  m_axi_wstrb,
  output logic        m_axi_wlast,
  input  logic        m_axi_bvalid,
  output logic        m_axi_bready,
  input  logic        m_axi_bid,
  input  logic [1:0]  m_axi_bresp,
  output logic        m_axi_arvalid,
  input  logic        m_axi_arready,
  output logic        m_axi_arid,
  output logic [63:0] m_axi_araddr,
  output logic [7:0]  m_axi_arlen,
  output logic [2:0]  m_axi_arsize,
  output logic [1:0]  m_axi_arburst,
  input  logic        m_axi_rvalid,
  output logic        m_axi_rready,
  input  logic        m_axi_rid,
  input  logic [63:0] m_axi_rdata,
  input  logic [1:0]  m_axi_rresp,
  input  logic        m_axi_rlast
);
  localparam int Lanes = get_lane_count(Config);
  localparam logic [15:0] Ciphers = get_cipher_mask(Config);

  function automatic logic [7:0] get_mode_mask();
    get_mode_mask = 8'(1 << ModeNone);
    for (int n = 1; n < CipherCount; n++) begin
      if (Ciphers[n]) get_mode_mask |= 8'(1 << ModeEcb | 1 << ModeCbc);
      if (Ciphers[n] && get_block_bytes(cipher_e'(n)) == 16) get_mode_mask[ModeCtr] = 1'b1;
    end
    get_mode_mask[ModeGcm] = get_ghash_cycles(Config) != 0;
  endfunction

  // Registers.

  settings_t settings;
  status_registers_t status_registers;
  ring_settings_t [Rings-1:0] ring_settings;
  ring_status_registers_t [Rings-1:0] ring_status;
  state_e state;
  logic write, read, config_write_enable, running, engine_rst_n, reader_idle, writer_idle, key_busy;
  logic [11:2] write_address, read_address;
  logic [31:0] write_data, buffers_start;

  assign status_registers.identity = 31'(Identity);
  assign status_registers.version = 16'(Version);
  assign status_registers.image = 8'(Config);
  assign status_registers.ciphers = Ciphers;
  assign status_registers.hashes = get_hash_mask(Config);
  assign status_registers.modes = get_mode_mask();
  assign status_registers.slots = 16'(Slots);
  assign status_registers.rings = 8'(Rings);
  assign status_registers.lanes = 16'(Lanes);
  assign status_registers.max_length = 16'(MaxLength);
  assign status_registers.state = state;

  sprat_register_port u_register_port (
    .*, .write_o(write), .write_address_o(write_address), .write_data_o(write_data),
    .read_o(read), .read_address_o(read_address)
  );
  sprat_register_file u_register_file (
    .clk_i, .rst_ni, .config_write_enable_i(config_write_enable),
    .write_i(write), .write_address_i(write_address), .write_data_i(write_data),
    .read_i(read), .read_address_i(read_address), .read_data_o(s_axil_rdata),
    .settings_o(settings), .status_registers_i(status_registers),
    .ring_settings_o(ring_settings), .ring_status_registers_i(ring_status)
  );
  sprat_run_control u_run_control (
    .clk_i, .rst_ni, .enable_i(settings.enable), .ring_order_i(settings.ring_order),
    .memory_size_i(settings.memory_size), .state_o(state),
    .config_write_enable_o(config_write_enable), .bus_idle_i(reader_idle && writer_idle),
    .erasing_i(key_busy), .running_o(running), .engine_rst_no(engine_rst_n),
    .buffers_start_o(buffers_start)
  );

  // The engine.

  logic [51:12] base;
  logic busy, descriptor_valid, descriptor_ready, key_valid, key_ready, fetch_valid, store_valid;
  logic word_valid, store, job_status_valid, completion_valid, completion_ready;
  logic chunk_written, completion_written, write_failed, step;
  transfer_t descriptor_fetch, key_fetch, transfer, completion_transfer;
  read_word_t word;
  lane_t store_lane, written_lane;
  word_index_t store_word;
  logic [63:0] store_data;
  logic [15:0] descriptor_index;
  job_status_t job_status;
  length_t job_bytes;
  ring_t completion_ring, written_ring;
  completion_t completion;

  assign base = {settings.memory_base_high, settings.memory_base_low[31:12]};

  // A single AXI ID keeps responses in order. Bursts are INCR, with full 64-bit beats.
  assign {m_axi_arid, m_axi_arsize, m_axi_arburst} = {1'b0, 3'd3, 2'b01};
  assign {m_axi_awid, m_axi_awsize, m_axi_awburst} = {1'b0, 3'd3, 2'b01};

  sprat_rings #(.Lanes(Lanes)) u_rings (
    .clk_i, .rst_ni(engine_rst_n), .running_i(running), .order_i(settings.ring_order),
    .settings_i(ring_settings), .ring_status_o(ring_status), .interrupt_o, .busy_o(busy),
    .fetch_valid_o(descriptor_valid), .fetch_ready_i(descriptor_ready), .fetch_o(descriptor_fetch),
    .fetch_done_i(word_valid && word.kind == ReadDescriptor && word.last),
    .fetch_index_o(descriptor_index),
    .job_status_valid_i(job_status_valid), .job_status_i(job_status),
    .completion_valid_o(completion_valid), .completion_ready_i(completion_ready),
    .completion_transfer_o(completion_transfer), .completion_ring_o(completion_ring),
    .completion_o(completion),
    .written_i(completion_written), .written_lane_i(written_lane), .written_ring_i(written_ring)
  );
  sprat_reader #(.Lanes(Lanes)) u_reader (
    .*, .rst_ni(engine_rst_n), .base_i(base), .running_i(running), .idle_o(reader_idle),
    .descriptor_valid_i(descriptor_valid), .descriptor_ready_o(descriptor_ready),
    .descriptor_i(descriptor_fetch),
    .key_valid_i(key_valid), .key_ready_o(key_ready), .key_i(key_fetch),
    .chunk_valid_i(fetch_valid), .chunk_i(transfer), .word_valid_o(word_valid), .word_o(word)
  );
  sprat_processor #(.Config(Config)) u_processor (
    .clk_i, .rst_ni(engine_rst_n), .buffers_start_i(buffers_start),
    .memory_size_i(settings.memory_size), .key_busy_o(key_busy), .step_o(step),
    .word_valid_i(word_valid), .word_i(word), .descriptor_index_i(descriptor_index),
    .key_fetch_valid_o(key_valid), .key_fetch_ready_i(key_ready), .key_fetch_o(key_fetch),
    .fetch_valid_o(fetch_valid), .store_valid_o(store_valid), .transfer_o(transfer),
    .store_o(store), .store_lane_o(store_lane), .store_word_o(store_word),
    .store_data_o(store_data),
    .stored_i(chunk_written), .stored_lane_i(written_lane), .store_failed_i(write_failed),
    .job_status_valid_o(job_status_valid), .job_status_o(job_status), .job_bytes_o(job_bytes)
  );
  sprat_writer #(.Lanes(Lanes)) u_writer (
    .*, .rst_ni(engine_rst_n), .base_i(base), .running_i(running), .idle_o(writer_idle),
    .store_i(store), .store_lane_i(store_lane), .store_word_i(store_word),
    .store_data_i(store_data), .chunk_valid_i(store_valid), .chunk_i(transfer),
    .completion_valid_i(completion_valid), .completion_ready_o(completion_ready),
    .completion_transfer_i(completion_transfer), .completion_ring_i(completion_ring),
    .completion_i(completion),
    .chunk_done_o(chunk_written), .completion_done_o(completion_written),
    .done_lane_o(written_lane), .done_ring_o(written_ring), .done_failed_o(write_failed)
  );
  sprat_counters u_counters (
    .clk_i, .rst_ni(engine_rst_n),
    .job_status_valid_i(job_status_valid), .status_i(job_status.status), .bytes_i(job_bytes),
    .written_i(completion_written), .write_failed_i(write_failed), .busy_i(busy), .step_i(step),
    .jobs_o(status_registers.jobs), .bytes_o(status_registers.bytes),
    .stale_descriptors_o(status_registers.stale_descriptors),
    .refusals_o(status_registers.refusals), .bus_errors_o(status_registers.bus_errors),
    .lost_completions_o(status_registers.lost_completions),
    .busy_cycles_o(status_registers.busy_cycles), .steps_o(status_registers.steps)
  );

  logic unused;
  assign unused = ^{m_axi_rid, m_axi_bid, settings.memory_base_low[11:0]};
endmodule
