// Serpent's S-boxes, one hexadecimal digit per entry.
package sprat_serpent_pkg;
  localparam logic [63:0] Boxes[8] = '{
    64'h38f1a65bed42709c, 64'hfc27905a1be86d34, 64'h86793cafd1e40b52, 64'h0fb8c963d124a75e,
    64'h1f83c0b6254a9e7d, 64'hf52b4a9c03e8d671, 64'h72c5846be91fd3a0, 64'h1df0e82b74ca9356
  };
endpackage
