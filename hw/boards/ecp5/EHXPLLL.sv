// The subset of the ECP5 PLL's interface that sprat uses. Synthesis substitutes the device's cell.
`ifdef SYNTHESIS
(* blackbox *)
module EHXPLLL #(
  parameter CLKI_DIV     = 1,
  parameter CLKFB_DIV    = 1,
  parameter FEEDBK_PATH  = "CLKOP",
  parameter CLKOP_ENABLE = "ENABLED",
  parameter CLKOP_DIV    = 8,
  parameter CLKOP_CPHASE = 0
) (
  input  logic CLKI,
  input  logic CLKFB,
  input  logic RST,
  input  logic STDBY,
  input  logic PLLWAKESYNC,
  input  logic ENCLKOP,
  input  logic PHASESEL0,
  input  logic PHASESEL1,
  input  logic PHASEDIR,
  input  logic PHASESTEP,
  input  logic PHASELOADREG,
  output logic CLKOP,
  output logic LOCK
);
endmodule
`endif
