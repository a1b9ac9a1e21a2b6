// Comes first in every C++ file, so that what the RTL prints reaches the host and not stdout.
#ifndef SPRAT_RUNTIME_H
#define SPRAT_RUNTIME_H

int sprat_print(const char* format, ...);
#define VL_PRINTF sprat_print

#include "verilated.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

#endif
