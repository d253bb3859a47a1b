/* Tells programs their share of the machine in place of the whole, so that they size heaps and pools to fit. */
#include "runner.h"

#include <sys/sysinfo.h>

#define MAX_MASK_BYTES 1024

static void limit_memory(const struct runner *runner, pid_t tid, uint64_t address) {
    struct sysinfo about;
    if (!read_memory(tid, address, &about, sizeof about) || !about.mem_unit) return;
    uint64_t most = runner->memory_bytes / about.mem_unit;
    if (about.totalram <= most) return;
    about.totalram = most;
    if (about.freeram > most) about.freeram = most;
    about.sharedram = about.bufferram = about.totalswap = about.freeswap = 0;
    write_memory(tid, address, &about, sizeof about);
}

static void limit_cpus(const struct runner *runner, pid_t tid, uint64_t address, size_t size) {
    uint8_t mask[MAX_MASK_BYTES];
    if (size > sizeof mask || !read_memory(tid, address, mask, size)) return;
    for (size_t cpu = 0, seen = 0; cpu < size * 8; cpu++)
        if (mask[cpu / 8] >> cpu % 8 & 1 && ++seen > runner->most_cpus) mask[cpu / 8] &= ~(1 << cpu % 8);
    write_memory(tid, address, mask, size);
}

/* Amends what a call that has succeeded wrote at its address. */
void shares_amend(const struct runner *runner, const struct tracee *tracee, int64_t result) {
    const struct call *call = &tracee->call;
    if (call->rule->action == COUNT_MEMORY) limit_memory(runner, tracee->tid, call->address);
    else if (runner->most_cpus) limit_cpus(runner, tracee->tid, call->address, result);
}
