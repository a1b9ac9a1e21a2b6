// Every lane's 128-byte ring, as 16 words of 8 bytes. The read latency is two cycles.
module sprat_hmac_rings #(
  parameter int LaneBits = 4
) (
  input  logic                clk_i,

  input  logic [1:0]          write_halves_i,
  input  logic [LaneBits+3:0] write_address_i,
  input  logic [63:0]         write_data_i,

  input  logic                zero_i,  // overrides the write port
  input  logic [LaneBits+3:0] zero_address_i,

  input  logic                read_i,
  input  logic [LaneBits+3:0] read_address_i,
  output logic [63:0]         read_data_o
);
  logic [1:0] halves_q;
  logic [LaneBits+3:0] address_q;
  logic [63:0] data_q;

  always_ff @(posedge clk_i) begin
    halves_q <= zero_i ? '1 : write_halves_i;
    address_q <= zero_i ? zero_address_i : write_address_i;
    data_q <= zero_i ? '0 : write_data_i;
  end

  for (genvar half = 0; half < 2; half++) begin : g_half
    sprat_pipelined_ram #(.Width(32), .Depth(16 * 2 ** LaneBits)) u_ram (
      .clk_i,
      .write_i(halves_q[half]), .write_address_i(address_q), .write_data_i(data_q[32*half+:32]),
      .read_i, .read_address_i, .read_data_o(read_data_o[32*half+:32])
    );
  end
endmodule
