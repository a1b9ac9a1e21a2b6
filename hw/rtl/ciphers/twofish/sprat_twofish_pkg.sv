// The layout of Twofish's key schedule output, and the latency of its function h.
package sprat_twofish_pkg;
  // The 40 subkeys are followed by the four words of h's list, and then by the list's length.
  localparam int ListIndex = 40;
  localparam int LengthIndex = 44;

  localparam int HCycles = 6;
endpackage
