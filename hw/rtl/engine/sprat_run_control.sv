// Starts and stops the engine. Stopping waits for outstanding bursts to complete, since AXI cannot
// abort one, then resets the engine and waits for it to erase its keys.
module sprat_run_control
  import sprat_layout_pkg::*;
(
  input  logic        clk_i,
  input  logic        rst_ni,

  input  logic        enable_i,
  input  logic [3:0]  ring_order_i,
  input  logic [31:0] memory_size_i,
  output state_e      state_o,
  output logic        config_write_enable_o,

  input  logic        bus_idle_i,
  input  logic        erasing_i,
  output logic        running_o,
  output logic        engine_rst_no,
  output logic [31:0] buffers_start_o
);
  // Each timed phase lasts longer than the register latency to the modules that it waits for.
  typedef enum logic [2:0] {Drain, Reset, Erase, Stopped, Check, Running, Misconfigured} phase_e;

  phase_e phase_q;
  logic [2:0] state_cycles_q;
  logic config_valid_q, bus_idle_q;

  assign config_write_enable_o = !(phase_q inside {Check, Running});
  assign state_o = phase_q == Running ? StateRunning :
                   phase_q == Misconfigured ? StateMisconfigured :
                   phase_q inside {Stopped, Check} ? StateStopped : StateStopping;

  always_ff @(posedge clk_i) begin
    automatic logic delay_elapsed = state_cycles_q == '1;
    automatic phase_e next = phase_q;
    unique case (phase_q)
      Drain: if (delay_elapsed && bus_idle_q) next = Reset;
      Reset: if (delay_elapsed) next = Erase;
      Erase: if (delay_elapsed && !erasing_i) next = Stopped;
      Stopped: if (enable_i) next = Check;
      Check:
      if (delay_elapsed) next = !enable_i ? Stopped : config_valid_q ? Running : Misconfigured;
      Running: if (!enable_i) next = Drain;
      default: if (!enable_i) next = Stopped;
    endcase
    phase_q <= next;
    state_cycles_q <= next != phase_q ? '0 : state_cycles_q + 3'(!delay_elapsed);

    buffers_start_o <= 32'(Rings * (DescriptorBytes + CompletionBytes)) << ring_order_i;
    config_valid_q <= ring_order_i <= 4'(MaxRingOrder) && buffers_start_o <= memory_size_i;
    bus_idle_q <= bus_idle_i;
    running_o <= phase_q == Running;
    engine_rst_no <= phase_q != Reset;

    if (!rst_ni) begin
      phase_q <= Reset;
      {state_cycles_q, running_o, engine_rst_no} <= '0;
    end
  end
endmodule
