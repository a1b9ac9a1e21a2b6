// GCM's running hash, one for each lane (NIST SP 800-38D, section 6.4).
//
// A lane is read three cycles before it is updated, and `sum_o` outputs its hash in between.
// Updates must be at least `Cycles` apart.
module sprat_ghash
  import sprat_pkg::*;
#(
  parameter int Lanes  = 16,
  parameter int Cycles = 16
) (
  input  logic         clk_i,
  input  logic         rst_ni,

  input  logic         read_i,
  input  lane_t        read_lane_i,
  output logic [127:0] sum_o,

  // Valid in the cycle after `sum_o`. `start_i` loads `block_i` as the hash key.
  input  logic         start_i,
  input  logic         absorb_i,
  input  lane_t        lane_i,
  input  logic [127:0] block_i
);
  localparam int LaneBits = $clog2(Lanes);

  logic [127:0] sum_q, key, term_q, key_q, product;
  logic read_q, sum_read_q, multiply_q, product_valid;
  logic [LaneBits-1:0] read_lane_q;
  lane_t lane_q, product_lane;

  sprat_pipelined_ram #(.Width(128), .Depth(Lanes)) u_sums (
    .clk_i,
    .write_i(product_valid), .write_address_i(LaneBits'(product_lane)), .write_data_i(product),
    .read_i, .read_address_i(LaneBits'(read_lane_i)), .read_data_o(sum_o)
  );
  sprat_pipelined_ram #(.Width(128), .Depth(Lanes)) u_keys (
    .clk_i,
    .write_i(start_i), .write_address_i(LaneBits'(lane_i)), .write_data_i(block_i),
    .read_i(read_q), .read_address_i(read_lane_q), .read_data_o(key)
  );
  sprat_gf128_multiplier #(.Cycles(Cycles)) u_multiplier (
    .clk_i, .rst_ni,
    .in_valid_i(multiply_q), .in_lane_i(lane_q), .in_left_i(term_q), .in_right_i(key_q),
    .out_valid_o(product_valid), .out_lane_o(product_lane), .out_product_o(product)
  );

  always_ff @(posedge clk_i) begin
    {read_q, read_lane_q} <= {read_i, LaneBits'(read_lane_i)};
    sum_read_q <= read_q;
    if (sum_read_q) sum_q <= sum_o;
    multiply_q <= rst_ni && (start_i || absorb_i);
    if (start_i || absorb_i) begin
      lane_q <= lane_i;
      // Multiplying zeros clears the sum, so `u_sums` needs only one write port.
      term_q <= start_i ? '0 : sum_q ^ block_i;
      key_q  <= start_i ? '0 : key;
    end
  end

  logic unused;
  assign unused = ^{read_lane_i, product_lane};

`ifndef SYNTHESIS
  logic [255:0] multiplying_q;
  always_ff @(posedge clk_i) begin
    if (product_valid) multiplying_q[product_lane] <= 1'b0;
    if (start_i || absorb_i) multiplying_q[lane_i] <= 1'b1;
    if (!rst_ni) multiplying_q <= '0;
    else if (read_i) assert (!multiplying_q[read_lane_i])
        else $error("GHASH read during an update");
  end
`endif
endmodule
