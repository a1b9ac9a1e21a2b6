// Runs a core's key operations. To load, it asserts `run_o` until the key schedule has output
// `Count` words. To erase, it writes `Count` zeros. Before and after either it asserts `wipe_o`,
// which must clear the schedule and return it to its initial state.
module sprat_subkey_writer
  import sprat_pkg::*;
  import sprat_loop_pkg::*;
#(
  parameter int Count = 1,
  parameter int First = 0  // index of the first word; indices wrap at `Count`
) (
  input  logic          clk_i,
  input  logic          rst_ni,

  input  logic          key_start_i,
  input  logic          key_erase_i,
  input  slot_t         key_slot_i,
  output logic          key_done_o,

  output logic          run_o,
  output logic          wipe_o,
  input  logic          valid_i,
  input  word_t         word_i,

  output subkey_write_t write_o
);
  // Long enough for zeros to pass through a schedule's pipelines.
  localparam int WipeCycles = 12;

  logic erasing_q, has_written_q;
  logic [7:0] index_q;
  logic [3:0] wipe_cycles_q;

  always_ff @(posedge clk_i) begin
    {key_done_o, write_o.valid} <= '0;
    if (key_start_i) {wipe_o, has_written_q, index_q} <= {2'b10, 8'(First)};
    if (erasing_q || (run_o && valid_i)) begin
      write_o <= '{valid: 1'b1, slot: key_slot_i, index: index_q, word: run_o ? word_i : '0};
      index_q <= index_q == 8'(Count - 1) ? '0 : index_q + 1'b1;
      if (index_q == 8'((First + Count - 1) % Count)) begin
        {erasing_q, run_o, wipe_o, has_written_q} <= 4'b0011;
      end
    end
    if (wipe_o) wipe_cycles_q <= wipe_cycles_q + 1'b1;
    if (wipe_cycles_q == 4'(WipeCycles)) begin
      {wipe_o, wipe_cycles_q} <= '0;
      key_done_o <= has_written_q;
      if (!has_written_q) {erasing_q, run_o} <= {key_erase_i, !key_erase_i};
    end

    if (!rst_ni) {key_done_o, write_o.valid, erasing_q, run_o, wipe_o, wipe_cycles_q} <= '0;
  end
endmodule
