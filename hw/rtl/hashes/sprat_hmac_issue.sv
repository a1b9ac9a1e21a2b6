// Starts the pending job as soon as the padder and the job's core are both idle.
module sprat_hmac_issue
  import sprat_layout_pkg::*;
  import sprat_hash_pkg::*;
(
  input  logic         clk_i,
  input  logic         rst_ni,
  input  hash_traits_t traits_i[HashCount],
  input  logic         pending_i,
  input  hash_e        hash_i,
  output logic         start_o
);
  // Cycles until the next issue decision, which precedes `start_o` by one cycle.
  logic [3:0] padder_busy_q;
  logic [6:0] core_busy_q[HashCount];

  always_ff @(posedge clk_i) begin
    start_o <= pending_i && !start_o && padder_busy_q == '0 && core_busy_q[hash_i] == '0;
    if (start_o) padder_busy_q <= 4'(16 - 2);
    else if (padder_busy_q != '0) padder_busy_q <= padder_busy_q - 1'b1;
    if (!rst_ni) {start_o, padder_busy_q} <= '0;
  end

  for (genvar core = 0; core < HashCount; core++) begin : g_core
    always_ff @(posedge clk_i) begin
      if (start_o && hash_i == hash_e'(core)) begin
        core_busy_q[core] <= traits_i[core].block_cycles - 7'd2;
      end else if (core_busy_q[core] != '0) begin
        core_busy_q[core] <= core_busy_q[core] - 1'b1;
      end
      // A core that is at least as fast as the padder needs no counter.
      if (!rst_ni || traits_i[core].block_cycles <= 16) core_busy_q[core] <= '0;
    end
  end
endmodule
