/* The table of traced threads, and the process tree that it reports. */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct tracee **slot_of(struct runner *runner, pid_t tid) {
    struct tracee **slot = &runner->tracees[tid % TRACEE_BUCKETS];
    while (*slot && (*slot)->tid != tid) slot = &(*slot)->next;
    return slot;
}

static void kill_if_alive(pid_t pid, int signal) {
    if (kill(pid, signal) < 0 && errno != ESRCH) die("kill");
}

struct tracee *tracee_find(struct runner *runner, pid_t tid) { return *slot_of(runner, tid); }

struct tracee *tracee_add(struct runner *runner, pid_t tid, pid_t pid, pid_t parent, uint32_t command) {
    struct tracee *tracee = *slot_of(runner, tid) = allocate(sizeof *tracee);
    *tracee = (struct tracee){.tid = tid, .pid = pid, .command = command};
    if (tid == pid) {
        field_number(event_begin(runner, "start", pid), "parent", parent);
        event_end(runner);
    }
    if (++runner->tracee_count > runner->max_tracees) halt(runner, TOO_MANY_PROCESSES);
    return tracee;
}

/* `status` must start as zeros. Returns false if the thread has gone. */
bool read_status(pid_t tid, char *status, size_t size) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/status", tid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if ((fd < 0 || read(fd, status, size - 1) < 0) && errno != ENOENT && errno != ESRCH) die(path);
    if (fd >= 0 && close(fd) < 0) die("close");
    return *status;
}

static pid_t status_field(const char *status, const char *name) {
    const char *line = strstr(status, name);
    return line ? atoi(line + strlen(name)) : 0;
}

static struct tracee *add_child(struct runner *runner, pid_t tid, pid_t pid, pid_t parent, const struct tracee *origin) {
    struct tracee *tracee = tracee_add(runner, tid, pid, parent, origin ? origin->command : 0);
    /* With no origin, its parent died in the middle of the fork: most likely by our hand. */
    tracee->doomed = origin ? origin->doomed : runner->has_killed;
    if (tracee->doomed) kill_if_alive(tid, SIGKILL);
    pairing_free_child(runner, tid);
    return tracee;
}

/* A new thread's first stop and its parent's fork event come in either order. This is for the event. */
void tracee_forked(struct runner *runner, const struct tracee *parent, pid_t tid) {
    siginfo_t ignored;
    /* If it is not ours to wait for, it has stopped, run and gone already. */
    if (!tid || tracee_find(runner, tid) || waitid(P_PID, tid, &ignored, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0) return;
    bool is_thread = syscall(SYS_tgkill, parent->pid, tid, 0) == 0;
    add_child(runner, tid, is_thread ? parent->pid : tid, parent->pid, parent);
}

/* And this is for a stop. If it came first, the parent has not yet run on, so /proc still names it. */
struct tracee *tracee_stopped(struct runner *runner, pid_t tid) {
    struct tracee *tracee = tracee_find(runner, tid);
    if (tracee) return tracee;
    char status[512] = "";
    if (!read_status(tid, status, sizeof status)) return NULL;
    pid_t pid = status_field(status, "\nTgid:"), parent = status_field(status, "\nPPid:");
    return pid ? add_child(runner, tid, pid, parent, tracee_find(runner, tid == pid ? parent : pid)) : NULL;
}

void tracee_remove(struct runner *runner, struct tracee *tracee) {
    if (runner->pairing.tid == tracee->tid) pairing_end(runner);
    *slot_of(runner, tracee->tid) = tracee->next;
    runner->tracee_count--;
    free(tracee->call.fields.bytes);
    free(tracee->call.more.bytes);
    free(tracee->call.path.bytes);
    free(tracee);
}

/* SIGKILL reaches every descendant of the command. Other signals go to its process group. */
int tracees_signal(struct runner *runner, uint32_t command, int signal) {
    if (signal < 1 || signal >= NSIG) return -EINVAL;
    runner->has_killed |= signal == SIGKILL;
    for (size_t bucket = 0; bucket < TRACEE_BUCKETS; bucket++) {
        for (struct tracee *tracee = runner->tracees[bucket]; tracee; tracee = tracee->next) {
            if (tracee->command != command) continue;
            tracee->doomed |= signal == SIGKILL;
            if (tracee->doomed) kill_if_alive(tracee->tid, SIGKILL);
            else if (tracee->leads) kill_if_alive(-tracee->pid, signal);
        }
    }
    return 0;
}
