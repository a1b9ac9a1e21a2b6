// The input and output whitening subkeys of a loop. Decryption swaps them.
module sprat_whitening_keys
  import sprat_loop_pkg::*;
#(
  parameter int   First      = 0,    // as in sprat_subkeys
  parameter int   Words      = 4,
  parameter logic EntryFirst = 1'b1  // 1 if encryption uses the first set on entry
) (
  input  logic              clk_i,
  input  subkey_write_t     write_i,

  input  logic              entry_read_i,
  input  metadata_t         entry_metadata_i,
  output word_t [Words-1:0] entry_o,

  input  logic              exit_read_i,
  input  metadata_t         exit_metadata_i,
  output word_t [Words-1:0] exit_o
);
  sprat_subkeys #(.First(First), .Words(Words), .Steps(2)) u_entry (
    .clk_i, .write_i, .read_i(entry_read_i), .subkeys_o(entry_o),
    .metadata_i(select_step(entry_metadata_i, 5'(entry_metadata_i.decrypt == EntryFirst)))
  );
  sprat_subkeys #(.First(First), .Words(Words), .Steps(2)) u_exit (
    .clk_i, .write_i, .read_i(exit_read_i), .subkeys_o(exit_o),
    .metadata_i(select_step(exit_metadata_i, 5'(exit_metadata_i.decrypt != EntryFirst)))
  );
endmodule
