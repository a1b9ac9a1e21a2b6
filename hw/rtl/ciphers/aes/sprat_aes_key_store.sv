// The round keys for one round of the ring: one for each slot, direction and iteration. A key is
// written by columns, and read in full with a latency of one cycle.
module sprat_aes_key_store
  import sprat_layout_pkg::*;
  import sprat_aes_pkg::*;
#(
  parameter int IterationBits = 1
) (
  input  logic         clk_i,
  input  logic         write_i,
  input  key_write_t   write_data_i,
  input  logic         read_i,
  input  key_address_t read_address_i,
  output logic [127:0] key_o
);
  localparam int Bits = $clog2(Slots) + 1 + IterationBits;

  function automatic logic [Bits-1:0] get_index(key_address_t address);
    return Bits'({address.iteration, address.decrypt, address.slot});
  endfunction

  for (genvar n = 0; n < 4; n++) begin : g_column
    sprat_ram #(.Width(32), .Depth(1 << Bits)) u_ram (
      .clk_i, .write_i(write_i && write_data_i.columns[n]),
      .write_address_i(get_index(write_data_i.address)), .write_data_i(write_data_i.word),
      .read_i, .read_address_i(get_index(read_address_i)), .read_data_o(key_o[127-32*n-:32])
    );
  end
endmodule
