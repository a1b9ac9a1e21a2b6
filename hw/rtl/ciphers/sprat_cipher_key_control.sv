// Dispatches key operations to the cores. A flush sends a dummy block on every lane of every core,
// which overwrites each register, FIFO entry and GCM hash key that a real block can have written.
// It runs twice, since the first pass leaves an old hash key in the RAM's output register.
module sprat_cipher_key_control
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
#(
  parameter int Config = ConfigCompact
) (
  input  logic                   clk_i,
  input  logic                   rst_ni,

  input  logic                   key_start_i,
  input  key_op_e                key_op_i,
  input  cipher_e                key_cipher_i,
  output logic                   key_done_o,

  output logic [CipherCount-1:1] core_start_o,
  output logic                   core_erase_o,
  input  logic [CipherCount-1:1] core_done_i,

  output logic                   flushing_o,
  output logic                   dummy_valid_o,
  output cipher_e                dummy_cipher_o,
  output lane_t                  dummy_lane_o,
  input  logic                   dummy_done_i
);
  localparam logic [15:0] PresentCores = get_cipher_mask(Config);
  localparam lane_t LastLane = lane_t'(get_lane_count(Config) - 1);
  // Covers the latency of the last dummy block through the GCM multiplier.
  localparam int DrainCycles = 32;

  typedef enum logic [2:0] {Idle, WaitForCores, NextCipher, Send, WaitForResults, Drain} phase_e;

  phase_e phase_q;
  logic start_q, second_pass_q;
  logic [CipherCount-1:1] busy_q, selected;
  lane_t count_q;

  always_comb begin
    for (int n = 1; n < CipherCount; n++) begin
      selected[n] = PresentCores[n] && (key_op_i == KeyErase || key_cipher_i == cipher_e'(n));
    end
  end

  always_ff @(posedge clk_i) begin
    start_q <= key_start_i;
    {key_done_o, core_start_o, dummy_valid_o} <= '0;
    busy_q <= busy_q & ~core_done_i;
    if (dummy_valid_o) dummy_lane_o <= dummy_lane_o + 1'b1;
    if (dummy_done_i) count_q <= count_q + 1'b1;

    unique case (phase_q)
      Idle: begin
        core_erase_o <= key_op_i == KeyErase;
        dummy_cipher_o <= CipherNone;
        flushing_o <= start_q && key_op_i == KeyFlush;
        if (start_q && key_op_i == KeyFlush) begin
          phase_q <= NextCipher;
        end else if (start_q) begin
          {core_start_o, busy_q} <= {2{selected}};
          phase_q <= WaitForCores;
        end
      end
      WaitForCores: begin
        key_done_o <= busy_q == '0;
        if (busy_q == '0) phase_q <= Idle;
      end
      NextCipher: begin
        {dummy_lane_o, count_q, second_pass_q} <= '0;
        if (dummy_cipher_o == cipher_e'(CipherCount - 1)) begin
          phase_q <= Drain;
        end else begin
          dummy_cipher_o <= cipher_e'(dummy_cipher_o + 1'b1);
          if (PresentCores[4'(dummy_cipher_o)+4'd1]) phase_q <= Send;
        end
      end
      Send: begin
        if (dummy_valid_o && dummy_lane_o == LastLane) phase_q <= WaitForResults;
        else dummy_valid_o <= 1'b1;
      end
      WaitForResults: if (dummy_done_i && count_q == LastLane) begin
        {dummy_lane_o, count_q} <= '0;
        second_pass_q <= !second_pass_q;
        phase_q <= second_pass_q ? NextCipher : Send;
      end
      default: begin
        count_q <= count_q + 1'b1;
        key_done_o <= count_q == lane_t'(DrainCycles);
        if (count_q == lane_t'(DrainCycles)) phase_q <= Idle;
      end
    endcase

    if (!rst_ni) begin
      phase_q <= Idle;
      {start_q, key_done_o, core_start_o, dummy_valid_o, flushing_o} <= '0;
    end
  end
endmodule
