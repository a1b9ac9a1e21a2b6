// RC4's key schedule differs from its keystream generator only in adding a key byte to j. This
// module therefore fills a slot with the identity permutation, and sends the key through the core
// as 32 blocks. To erase, it fills the slot with zeros.
module sprat_rc4_schedule (
  input  logic         clk_i,
  input  logic         rst_ni,

  input  logic         key_start_i,
  input  logic         key_erase_i,
  input  logic [5:0]   key_bytes_i,
  input  logic [255:0] key_i,
  output logic         key_done_o,

  output logic         key_busy_o,
  output logic         filling_o,      // writes `value_o` at `index_o`
  output logic         set_indices_o,  // sets i to `index_o`, and j to zero
  output logic [7:0]   index_o,
  output logic [7:0]   value_o,

  output logic         chunk_valid_o,
  output logic [63:0]  chunk_o,
  input  logic         chunk_done_i
);
  logic [4:0] sent_count_q;
  logic [1:0] chunk_q;

  assign value_o = key_erase_i ? '0 : index_o;
  assign chunk_o = key_i[{~chunk_q, 6'b0}+:64];

  always_ff @(posedge clk_i) begin
    {set_indices_o, chunk_valid_o, key_done_o} <= '0;
    if (key_start_i) {key_busy_o, filling_o, index_o, sent_count_q, chunk_q} <= {2'b11, 15'b0};

    if (filling_o && index_o != '1) begin
      index_o <= index_o + 1'b1;
    end else if (filling_o) begin
      // The core increments i before it reads, so the schedule starts from 255.
      {filling_o, set_indices_o, chunk_valid_o, key_busy_o} <= {2'b01, {2{!key_erase_i}}};
      if (key_erase_i) index_o <= '0;
    end

    if (chunk_done_i) begin
      sent_count_q <= sent_count_q + 1'b1;
      chunk_q <= 3'(chunk_q) + 1'b1 == key_bytes_i[5:3] ? '0 : chunk_q + 1'b1;
      if (sent_count_q != '1) chunk_valid_o <= 1'b1;
      else {set_indices_o, key_busy_o, index_o} <= {2'b10, 8'b0};
    end
    if (set_indices_o && !key_busy_o) key_done_o <= 1'b1;

    if (!rst_ni) {key_busy_o, filling_o, set_indices_o, chunk_valid_o, key_done_o} <= '0;
  end

  logic unused;
  assign unused = ^key_bytes_i[2:0];
endmodule
