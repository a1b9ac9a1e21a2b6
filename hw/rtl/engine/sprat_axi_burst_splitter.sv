// An AXI address channel. Splits a transfer into bursts at 4 KiB boundaries and counts the
// outstanding bursts. Each burst is also output on `burst_*_o`, which the data and response
// channels queue.
module sprat_axi_burst_splitter
  import sprat_engine_pkg::*;
#(
  parameter int Lanes   = 16,
  parameter int TagBits = 1
) (
  input  logic               clk_i,
  input  logic               rst_ni,
  input  logic [51:12]       base_i,
  input  logic               running_i,
  input  logic               burst_done_i,
  output logic               idle_o,

  input  logic               valid_i,
  output logic               ready_o,
  input  word_address_t      address_i,
  input  chunk_length_t      bytes_i,
  input  logic [TagBits-1:0] tag_i,

  output logic               burst_valid_o,
  output word_index_t        burst_first_o,
  output word_index_t        burst_last_o,
  output logic               burst_is_final_o,
  output logic [TagBits-1:0] burst_tag_o,

  output logic               axi_valid_o,
  input  logic               axi_ready_i,
  output logic [63:0]        axi_address_o,
  output logic [7:0]         axi_length_o
);
  localparam int IndexBits = $bits(word_index_t);

  typedef enum logic [1:0] {Idle, Split, Issue, Advance} phase_e;

  phase_e phase_q;
  word_address_t address_q;
  word_index_t last_q, words_to_boundary, words_to_end;
  logic crosses_boundary;
  logic [$clog2(2*Lanes):0] outstanding_q;

  assign ready_o = phase_q == Idle;
  assign burst_valid_o = phase_q == Issue && running_i && !axi_valid_o;
  assign idle_o = outstanding_q == 0;

  assign words_to_boundary = ~address_q[3+:IndexBits];
  assign words_to_end = last_q - burst_first_o;
  assign crosses_boundary = &address_q[11:3+IndexBits] && words_to_end > words_to_boundary;

  always_ff @(posedge clk_i) begin
    if (axi_ready_i) axi_valid_o <= 1'b0;
    if (burst_valid_o != burst_done_i)
      outstanding_q <= burst_done_i ? outstanding_q - 1'b1 : outstanding_q + 1'b1;

    unique case (phase_q)
      Idle: if (valid_i) begin
        {address_q, burst_tag_o} <= {address_i, tag_i};
        burst_first_o <= '0;
        last_q <= word_index_t'((bytes_i - 1'b1) >> 3);
        phase_q <= Split;
      end
      Split: begin
        burst_last_o <= crosses_boundary ? words_to_boundary : last_q;
        burst_is_final_o <= !crosses_boundary;
        phase_q <= Issue;
      end
      Issue: if (burst_valid_o) begin
        axi_valid_o <= 1'b1;
        axi_address_o <= 64'({base_i + 40'(address_q[31:12]), address_q[11:3], 3'b0});
        axi_length_o <= 8'(word_index_t'(burst_last_o - burst_first_o));
        phase_q <= burst_is_final_o ? Idle : Advance;
      end
      default: begin
        address_q <= {address_q[31:12] + 1'b1, 9'b0};
        burst_first_o <= burst_last_o + 1'b1;
        phase_q <= Split;
      end
    endcase

    if (!rst_ni) begin
      phase_q <= Idle;
      {axi_valid_o, outstanding_q} <= '0;
    end
  end
endmodule
