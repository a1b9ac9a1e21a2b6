// Outputs a slot's three DES keys to the key RAMs, one per cycle. A single key is output three
// times.
module sprat_des_key_writer
  import sprat_des_pkg::*;
(
  input  logic         clk_i,
  input  logic         rst_ni,

  input  logic         start_i,
  input  logic         erase_i,
  input  logic         triple_i,
  input  logic [191:0] key_i,
  output logic         done_o,

  output logic         write_o,
  output logic [1:0]   index_o,
  output key_t         key_o     // zero between writes
);
  logic [2:0] step_q, source_q;

  always_ff @(posedge clk_i) begin
    step_q <= {step_q[1:0], start_i};
    if (erase_i) source_q <= '0;
    else source_q <= triple_i ? {step_q[1:0], start_i} : {2'b0, start_i || step_q[1:0] != '0};

    key_o <= '0;
    if (source_q != '0) begin
      key_o <= apply_permuted_choice1((source_q[0] ? key_i[191:128] : '0)
          | (source_q[1] ? key_i[127:64] : '0) | (source_q[2] ? key_i[63:0] : '0));
    end
    write_o <= step_q != '0;
    index_o <= step_q[2:1];
    done_o <= write_o && index_o[1];
    if (!rst_ni) {step_q, write_o, done_o} <= '0;
  end
endmodule
