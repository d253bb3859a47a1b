/* Waits awake for the next stop, while the host has a CPU to spare.
 *
 * Stops come in bursts, and waking a sleeping CPU is half of what one costs. On a busy host there is
 * no sleeping CPU, and staying awake would only take time from the commands.
 */
#include "runner.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define SPIN_US 1000
#define LOOK_EVERY_US 200

/* How many threads on the host, ours included, want a CPU now. */
static uint32_t runnable_threads(void) {
    char load[128] = "";
    uint32_t runnable;
    int fd = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    if (fd < 0) return UINT32_MAX;
    bool known = read(fd, load, sizeof load - 1) > 0 && sscanf(load, "%*s %*s %*s %u", &runnable) == 1;
    if (close(fd) < 0) die("close");
    return known ? runnable : UINT32_MAX;
}

/* Returns true if it handled a stop. */
bool spin_wait(struct runner *runner) {
    if (runner->cpus < 2) return false;
    int64_t began_us = elapsed_us(runner);
    if (began_us - runner->looked_at_us > LOOK_EVERY_US) {
        runner->looked_at_us = began_us;
        runner->has_spare_cpu = runnable_threads() <= runner->cpus;
    }
    while (runner->has_spare_cpu && sched_yield() == 0 && elapsed_us(runner) - began_us < SPIN_US)
        if (tracer_step(runner, WNOHANG)) return true;
    return false;
}
