// Delays a word by `Cycles` enabled cycles. A long delay uses a small RAM, which takes far less
// area than the equivalent flip-flops.
module sprat_hash_delay
  import sprat_hash_pkg::*;
#(
  parameter int Cycles = 2
) (
  input  logic       clk_i,
  input  logic       rst_ni,
  input  logic       enable_i,
  input  hash_word_t word_i,
  output hash_word_t word_o
);
  localparam int RamCycles = Cycles < 8 ? 0 : Cycles > 16 ? 16 : Cycles;
  localparam int RegisterCycles = Cycles - RamCycles;

  hash_word_t stored;

  if (RamCycles == 0) begin : g_no_ram
    logic unused_reset;
    assign {stored, unused_reset} = {word_i, rst_ni};
  end else begin : g_ram
    logic [3:0] write_index_q, read_index_q;

    sprat_ram #(.Width(32), .Depth(16)) u_ram (
      .clk_i,
      .write_i(enable_i), .write_address_i(write_index_q), .write_data_i(word_i),
      .read_i(enable_i), .read_address_i(read_index_q), .read_data_o(stored)
    );

    always_ff @(posedge clk_i) begin
      if (enable_i) {write_index_q, read_index_q} <= {write_index_q + 1'b1, read_index_q + 1'b1};
      if (!rst_ni) {write_index_q, read_index_q} <= {4'(RamCycles - 1), 4'd0};
    end
  end

  if (RegisterCycles == 0) begin : g_no_registers
    assign word_o = stored;
  end else begin : g_registers
    hash_word_t [RegisterCycles-1:0] words_q;

    always_ff @(posedge clk_i) begin
      if (enable_i) words_q <= (32 * RegisterCycles)'({words_q, stored});
    end

    assign word_o = words_q[RegisterCycles-1];
  end
endmodule
