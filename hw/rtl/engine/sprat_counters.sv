// The counters that the host reads.
module sprat_counters
  import sprat_layout_pkg::*;
  import sprat_pkg::*;
(
  input  logic        clk_i,
  input  logic        rst_ni,

  input  logic        job_status_valid_i,
  input  status_e     status_i,
  input  length_t     bytes_i,
  input  logic        written_i,
  input  logic        write_failed_i,
  input  logic        busy_i,
  input  logic        step_i,

  output logic [30:0] jobs_o,
  output logic [30:0] bytes_o,
  output logic [30:0] stale_descriptors_o,
  output logic [30:0] refusals_o,
  output logic [30:0] bus_errors_o,
  output logic [30:0] lost_completions_o,
  output logic [30:0] busy_cycles_o,
  output logic [30:0] steps_o
);
  always_ff @(posedge clk_i) begin
    if (job_status_valid_i) begin
      case (status_i)
        StatusSuccess: bytes_o <= bytes_o + 31'(bytes_i);
        StatusStaleDescriptor: stale_descriptors_o <= stale_descriptors_o + 1'b1;
        StatusBusError: bus_errors_o <= bus_errors_o + 1'b1;
        default: refusals_o <= refusals_o + 1'b1;
      endcase
    end
    if (written_i && !write_failed_i) jobs_o <= jobs_o + 1'b1;
    if (written_i && write_failed_i) lost_completions_o <= lost_completions_o + 1'b1;
    if (busy_i) busy_cycles_o <= busy_cycles_o + 1'b1;
    if (step_i) steps_o <= steps_o + 1'b1;
    if (!rst_ni) begin
      {jobs_o, bytes_o, stale_descriptors_o, refusals_o} <= '0;
      {bus_errors_o, lost_completions_o, busy_cycles_o, steps_o} <= '0;
    end
  end
endmodule
