// Queues the jobs for the padder. A job that continues a command has priority over a new one.
module sprat_hmac_queue
  import sprat_hash_pkg::*;
#(
  parameter int LaneBits = 4
) (
  input  logic      clk_i,
  input  logic      rst_ni,
  input  logic      new_valid_i,
  input  hash_job_t new_job_i,
  input  logic      continuation_valid_i,
  input  hash_job_t continuation_job_i,
  output logic      out_valid_o,
  input  logic      out_pop_i,
  output hash_job_t out_job_o
);
  logic new_valid, continuation_valid;
  hash_job_t new_job, continuation_job;

  sprat_fifo #(.Width($bits(hash_job_t)), .Depth(2 ** LaneBits)) u_new (
    .clk_i, .rst_ni, .in_valid_i(new_valid_i), .in_data_i(new_job_i),
    .out_valid_o(new_valid), .out_ready_i(!out_valid_o && !continuation_valid), .out_data_o(new_job)
  );

  sprat_fifo #(.Width($bits(hash_job_t)), .Depth(2 ** LaneBits)) u_continuations (
    .clk_i, .rst_ni, .in_valid_i(continuation_valid_i), .in_data_i(continuation_job_i),
    .out_valid_o(continuation_valid), .out_ready_i(!out_valid_o), .out_data_o(continuation_job)
  );

  always_ff @(posedge clk_i) begin
    if (!out_valid_o) begin
      out_valid_o <= new_valid || continuation_valid;
      out_job_o <= continuation_valid ? continuation_job : new_job;
    end
    if (out_pop_i || !rst_ni) out_valid_o <= 1'b0;
  end
endmodule
