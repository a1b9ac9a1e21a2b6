// The function h, in HCycles: five layers of the permutations q0 and q1, then the MDS matrix.
module sprat_twofish_h
  import sprat_loop_pkg::*;
  import sprat_twofish_pkg::*;
(
  input  logic               clk_i,
  input  logic [HCycles-1:0] valid_i,   // bit n: `word_i` was valid n cycles ago
  input  logic [2:0]         length_i,  // of the list: 2, 3 or 4
  input  words_t             list_i,    // element n is valid 3 - n cycles after `word_i`
  input  word_t              word_i,
  output word_t              word_o
);
  typedef logic [3:0][7:0] bytes_t;

  // Each permutation has four 4-bit S-boxes, one hexadecimal digit per entry.
  localparam logic [255:0] Q0 =
      256'h817d6f320b59eca4_ecb81235f4a6709d_ba5e6d90c8f32471_d7f4126e9b3085ca;
  localparam logic [255:0] Q1 =
      256'h28bdf76e31940ac5_1e2b4c376da5f908_4c75169a0ed82b3f_b951c3de647f208a;
  // For each layer, bit n selects the permutation for byte n.
  localparam logic [3:0] Layers[5] = '{4'b1001, 4'b0011, 4'b1010, 4'b1100, 4'b0101};

  function automatic logic [7:0] apply_half_q(logic [127:0] boxes, logic [7:0] x);
    logic [3:0] a = x[7:4], b = x[3:0];
    return {get_nibble(boxes[127:64], a ^ b), get_nibble(boxes[63:0], a ^ {b[0] ^ a[0], b[3:1]})};
  endfunction

  function automatic bytes_t apply_q_layer(logic [3:0] layer, bytes_t bytes);
    for (int n = 0; n < 4; n++) begin
      logic [255:0] q = layer[n] ? Q1 : Q0;
      logic [7:0] y = apply_half_q(q[127:0], apply_half_q(q[255:128], bytes[n]));
      apply_q_layer[n] = {y[3:0], y[7:4]};
    end
  endfunction

  // Divides each byte by x, modulo x^8 + x^6 + x^5 + x^3 + 1.
  function automatic bytes_t divide_by_x(bytes_t bytes);
    for (int n = 0; n < 4; n++) divide_by_x[n] = bytes[n] >> 1 ^ (bytes[n][0] ? 8'hb4 : '0);
  endfunction

  // The matrix has only 01, 5b and ef; 5b is 1 + 1/x^2, and ef is that and 1/x.
  function automatic word_t multiply_mds(bytes_t by_01);
    bytes_t by_5b = by_01 ^ divide_by_x(divide_by_x(by_01));
    bytes_t by_ef = by_5b ^ divide_by_x(by_01);
    return {by_ef[0], by_ef[0], by_5b[0], by_01[0]} ^ {by_01[1], by_5b[1], by_ef[1], by_ef[1]} ^
           {by_ef[2], by_01[2], by_ef[2], by_5b[2]} ^ {by_5b[3], by_ef[3], by_01[3], by_5b[3]};
  endfunction

  word_t layer_q[5];
  logic has_third_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[0])
      layer_q[0] <= length_i[2] ? apply_q_layer(Layers[0], word_i) ^ list_i[3] : word_i;
    if (valid_i[0]) has_third_q <= length_i != 2;
    if (valid_i[1]) begin
      layer_q[1] <= has_third_q ? apply_q_layer(Layers[1], layer_q[0]) ^ list_i[2] : layer_q[0];
    end
    if (valid_i[2]) layer_q[2] <= apply_q_layer(Layers[2], layer_q[1]) ^ list_i[1];
    if (valid_i[3]) layer_q[3] <= apply_q_layer(Layers[3], layer_q[2]) ^ list_i[0];
    if (valid_i[4]) layer_q[4] <= apply_q_layer(Layers[4], layer_q[3]);
    if (valid_i[5]) word_o <= multiply_mds(layer_q[4]);
  end
endmodule
