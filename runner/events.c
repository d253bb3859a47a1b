/* Numbers events and sends them in their stored form, which sandbox/evidence/events.py defines. */
#include "runner.h"

#include <stdio.h>

#define FLUSH_BYTES (64 << 10)

int64_t elapsed_us(const struct runner *runner) {
    struct timespec now;
    if (clock_gettime(CLOCK_MONOTONIC, &now) < 0) die("clock_gettime");
    return (now.tv_sec - runner->started.tv_sec) * 1000000 + (now.tv_nsec - runner->started.tv_nsec) / 1000;
}

/* Add fields to the text that this returns, then call event_end. */
struct text *event_begin(struct runner *runner, const char *kind, pid_t pid) {
    struct text *line = &runner->events;
    char opening[32];
    runner->now_us = elapsed_us(runner);
    if (!line->length) runner->waiting_since_us = runner->now_us;
    text_add(line, opening, snprintf(opening, sizeof opening, "{\"seq\":%llu", (unsigned long long)++runner->seq));
    field_number(line, "time_us", runner->now_us);
    field_string(line, "kind", kind);
    field_number(line, "pid", pid);
    field_number(line, "turn", runner->turn);
    return line;
}

void event_end(struct runner *runner) {
    text_add(&runner->events, "}\n", 2);
    bool overdue = runner->now_us - runner->waiting_since_us > FLUSH_AFTER_MS * 1000;
    if (overdue || runner->events.length >= FLUSH_BYTES) events_flush(runner);
}

/* This blocks while the launcher is behind, so commands wait and no event is dropped. */
void events_flush(struct runner *runner) {
    if (runner->events.length) channel_send(runner->channel, EVENTS, 0, runner->events.bytes, runner->events.length, -1);
    runner->events.length = 0;
}
