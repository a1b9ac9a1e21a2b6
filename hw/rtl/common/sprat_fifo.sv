// A FIFO with registered outputs and a latency of three cycles.
//
// There is no `in_ready_o`: a lane has at most one entry in flight, so a FIFO with `Depth` equal to
// the lane count cannot overflow, and no stall has to propagate through a pipeline.
module sprat_fifo #(
  parameter int Width = 8,
  parameter int Depth = 16  // a power of two
) (
  input  logic             clk_i,
  input  logic             rst_ni,
  input  logic             in_valid_i,
  input  logic [Width-1:0] in_data_i,
  output logic             out_valid_o,
  input  logic             out_ready_i,
  output logic [Width-1:0] out_data_o
);
  localparam int Bits = $clog2(Depth);

  logic [Bits-1:0] write_index_q, read_index_q;
  logic [Bits:0] entry_count_q;
  logic not_empty_q, fetched_q, fetch, advance;
  logic [Width-1:0] fetched;

  assign advance = !out_valid_o || out_ready_i;
  assign fetch   = not_empty_q && (!fetched_q || advance);

  sprat_ram #(.Width(Width), .Depth(Depth)) u_ram (
    .clk_i,
    .write_i(in_valid_i), .write_address_i(write_index_q), .write_data_i(in_data_i),
    .read_i(fetch), .read_address_i(read_index_q), .read_data_o(fetched)
  );

  always_ff @(posedge clk_i) begin
    if (in_valid_i) write_index_q <= write_index_q + 1'b1;
    if (fetch) read_index_q <= read_index_q + 1'b1;
    if (in_valid_i != fetch) begin
      entry_count_q <= entry_count_q + {{Bits{!in_valid_i}}, 1'b1};
      not_empty_q <= in_valid_i || entry_count_q[Bits:1] != '0;
    end
    fetched_q <= not_empty_q || (fetched_q && !advance);
    if (advance) out_valid_o <= fetched_q;
    if (advance && fetched_q) out_data_o <= fetched;
    if (!rst_ni)
      {write_index_q, read_index_q, entry_count_q, not_empty_q, fetched_q, out_valid_o} <= '0;
  end

`ifndef SYNTHESIS
  always_ff @(posedge clk_i) begin
    if (rst_ni && in_valid_i) assert (!entry_count_q[Bits]) else $error("queue overflow");
  end
`endif
endmodule
