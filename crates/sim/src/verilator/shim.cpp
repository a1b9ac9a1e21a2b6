// A C interface to any model with a `clk_i`. The host reads and writes ports in the model's own memory.
#include <cstdarg>
#include <mutex>

#include "Vtop.h"
#include "Vtop___024root.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

struct Instance {
    VerilatedContext context;
    std::unique_ptr<Vtop> top;
    std::string printed;
#if VM_TRACE
    VerilatedVcdC waveform;
#endif

    char* state() { return reinterpret_cast<char*>(top->rootp); }
};

thread_local Instance* running;

void enter(Instance* instance) {
    if (running == instance) return;
    running = instance;
    Verilated::threadContextp(&instance->context);
}

}  // namespace

int sprat_print(const char* format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (running) running->printed += line;
    return length;
}

EXPORT Instance* sprat_new(int seed, const char* waveform) {
    // Seeding one context reseeds them all, so models draw their initial contents under a lock.
    static std::mutex seeding;
    std::scoped_lock lock{seeding};
    auto instance = new Instance;
    enter(instance);
    instance->context.threads(1);
    instance->context.fatalOnError(false);
    instance->context.assertOn(false);
    instance->context.randReset(2);
    instance->context.randSeed(seed);
    instance->context.traceEverOn(VM_TRACE);
    instance->top = std::make_unique<Vtop>(&instance->context);
#if VM_TRACE
    instance->top->trace(&instance->waveform, 99);
    instance->waveform.open(waveform);
#endif
    instance->top->eval();
    return instance;
}

EXPORT void sprat_delete(Instance* instance) {
    enter(instance);
    delete instance;
    running = nullptr;
}

// The design is flattened, so every port, register and RAM lies in this one object.
EXPORT char* sprat_state(Instance* instance, size_t* bytes) {
    *bytes = sizeof(Vtop___024root);
    return instance->state();
}

EXPORT bool sprat_port(Instance* instance, const char* name, size_t* offset, size_t* bytes) {
#define PORT(port) \
    if (!strcmp(name, #port)) { \
        *offset = reinterpret_cast<char*>(&instance->top->port) - instance->state(); \
        *bytes = sizeof instance->top->port; \
        return true; \
    }
#include "ports.h"
    return false;
}

EXPORT void sprat_start_asserting(Instance* instance) {
    instance->context.assertOn(true);
    instance->context.gotError(false);
    instance->printed.clear();
}

// Once an assertion has failed, returns what the RTL printed.
EXPORT const char* sprat_clock(Instance* instance, bool level) {
    enter(instance);
    instance->top->clk_i = level;
    instance->top->eval();
#if VM_TRACE
    instance->waveform.dump(instance->context.time());
    instance->context.timeInc(1);
#endif
    return instance->context.gotError() ? instance->printed.c_str() : nullptr;
}
