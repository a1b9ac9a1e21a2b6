// The top level for a ULX3S board: the device-specific logic around sprat_serial_card.
module sprat_ecp5
  import sprat_layout_pkg::*;
#(
  parameter int Config      = ConfigCompact,
  parameter int ClockMhz    = 100,  // a multiple of the oscillator's 25
  parameter int Baud        = 1_000_000,
  parameter int MemoryBytes = 32768
) (
  input  logic oscillator_i,
  input  logic button_ni,
  input  logic uart_i,
  output logic uart_o,
  output logic interrupt_o
);
  logic clk, locked;
  logic [2:0] reset_sync_q;

`ifdef SYNTHESIS
  localparam int OscillatorMhz = 25;
  localparam int VcoDivider = 600 / ClockMhz;  // the middle of the VCO's range

  if (ClockMhz % OscillatorMhz != 0) $error("ClockMhz must be a multiple of 25");

  // The loop filter's settings are those of Project Trellis's ecppll.
  (* ICP_CURRENT = "12", LPF_RESISTOR = "8", MFG_ENABLE_FILTEROPAMP = "1", MFG_GMCREF_SEL = "2" *)
  EHXPLLL #(
    .CLKI_DIV(1), .CLKFB_DIV(ClockMhz / OscillatorMhz), .FEEDBK_PATH("CLKOP"),
    .CLKOP_ENABLE("ENABLED"), .CLKOP_DIV(VcoDivider), .CLKOP_CPHASE(VcoDivider / 2 - 1)
  ) u_pll (
    .CLKI(oscillator_i), .CLKFB(clk), .CLKOP(clk), .LOCK(locked),
    .RST(1'b0), .STDBY(1'b0), .PLLWAKESYNC(1'b0), .ENCLKOP(1'b0),
    .PHASESEL0(1'b0), .PHASESEL1(1'b0), .PHASEDIR(1'b1), .PHASESTEP(1'b1), .PHASELOADREG(1'b1)
  );
`else
  // Simulators have no model of the PLL.
  assign clk    = oscillator_i;
  assign locked = 1'b1;
`endif

  always_ff @(posedge clk) reset_sync_q <= {reset_sync_q[1:0], locked && button_ni};

  sprat_serial_card #(
    .Config(Config), .CyclesPerBit(ClockMhz * 1_000_000 / Baud), .MemoryBytes(MemoryBytes)
  ) u_card (
    .clk_i(clk), .rst_ni(reset_sync_q[2]), .uart_i, .uart_o, .interrupt_o
  );
endmodule
