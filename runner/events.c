/* Numbers events and writes them in their stored form, which sandbox/evidence/events.py defines. */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define FLUSH_BYTES (64 << 10)
#define RESERVE_BYTES (128 << 10)
#define BYTES_PER_EVENT 1024 /* against the limit, a long event counts as several */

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
    runner->line_start = line->length;
    text_add(line, opening, snprintf(opening, sizeof opening, "{\"seq\":%llu", (unsigned long long)++runner->seq));
    field_number(line, "time_us", runner->now_us);
    field_string(line, "kind", kind);
    field_number(line, "pid", pid);
    field_number(line, "turn", runner->turn);
    if (command_of_harness_has(runner, pid)) field_flag(line, "harness");
    return line;
}

void event_end(struct runner *runner) {
    text_add(&runner->events, "}\n", 2);
    int64_t weight = (runner->events.length - runner->line_start) / BYTES_PER_EVENT;
    if ((runner->events_left -= weight ? weight : 1) < 0 && !runner->halted) halt(runner, TOO_MANY_EVENTS);
    bool overdue = runner->now_us - runner->waiting_since_us > TICK_MS * 1000;
    if (overdue || runner->events.length >= FLUSH_BYTES) events_flush(runner);
}

/* Keeps room ahead of the log, so that it can still be closed when the disk has filled. */
static void reserve(struct runner *runner) {
    if (runner->halted || runner->log_bytes + RESERVE_BYTES <= runner->reserved_bytes) return;
    runner->reserved_bytes = runner->log_bytes + 2 * RESERVE_BYTES;
    if (fallocate(runner->log, FALLOC_FL_KEEP_SIZE, runner->log_bytes, 2 * RESERVE_BYTES) == 0) return;
    if (errno == ENOSPC || errno == EDQUOT) halt(runner, DISK_FULL);
}

void events_flush(struct runner *runner) {
    if (!runner->events.length) return;
    runner->log_bytes += runner->events.length;
    reserve(runner);
    for (size_t done = 0; done < runner->events.length;) {
        ssize_t written = write(runner->log, runner->events.bytes + done, runner->events.length - done);
        if (written < 0) die("write the event log");
        done += written;
    }
    runner->events.length = 0;
}

/* Kills everything, so that the closing record is true. */
void events_close(struct runner *runner) {
    if (runner->log < 0) return;
    runner->halted = true;
    tracer_kill_all(runner);
    event_begin(runner, "end", 0);
    event_end(runner);
    events_flush(runner);
}
