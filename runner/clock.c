/* The sandbox's clock. It stands still while the launcher is suspended and a command may be waiting for it. */
#include "runner.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>

#define SILENCE_US 500000 /* a launcher that is awake sends a PING more often than this */
#define ESTABLISHED 1

/* The launcher serves the proxy and the gateway, on the ports that it has asked us for. */
static bool has_connection_to_launcher(const struct runner *runner) {
    FILE *table = runner->clock.port_count ? fopen("/proc/net/tcp", "re") : NULL;
    if (!table) return false;
    bool found = false;
    for (char line[256]; !found && fgets(line, sizeof line, table);) {
        unsigned port, state;
        if (sscanf(line, "%*u: %*x:%x %*x:%*x %x", &port, &state) != 2 || state != ESTABLISHED) continue;
        for (size_t i = 0; i < runner->clock.port_count; i++) found |= runner->clock.ports[i] == port;
    }
    if (fclose(table)) die("fclose");
    return found;
}

static bool is_full(int fd) {
    struct pollfd output = {.fd = fd, .events = POLLOUT};
    return poll(&output, 1, 0) == 0;
}

static bool waits_for_launcher(const struct runner *runner) {
    for (const struct command *command = runner->commands; command; command = command->next)
        if (command->suspended || is_full(command->outputs[0]) || is_full(command->outputs[1])) return true;
    return !runner->commands || has_connection_to_launcher(runner);
}

/* Events are timed from now too, so that none seems to come after the sandbox's end. */
void clock_start(struct runner *runner) {
    if (runner->clock.runs) return;
    if (clock_gettime(CLOCK_MONOTONIC, &runner->started) < 0) die("clock_gettime");
    clock_hear(runner);
    runner->clock.runs = true;
}

/* The launcher is awake, so the time until now counts. */
void clock_hear(struct runner *runner) { runner->clock.heard_us = runner->clock.settled_us = elapsed_us(runner); }

/* Returns the time that the sandbox has had. */
int64_t clock_read(struct runner *runner) {
    struct clock *clock = &runner->clock;
    if (!clock->runs) return 0;
    int64_t now_us = elapsed_us(runner), unsettled_us = now_us - clock->settled_us;
    if (now_us - clock->heard_us > SILENCE_US && unsettled_us > TICK_MS * 1000) {
        if (waits_for_launcher(runner)) clock->excused_us += unsettled_us;
        clock->settled_us = now_us;
    }
    return now_us - clock->excused_us;
}
