/* Answers each ptrace stop, so that programs behave as they do untraced. */
#include "runner.h"

#include <errno.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#define SYSCALL_STOP (SIGTRAP | 0x80)

int tracer_seize(pid_t pid) {
    long options = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
                   PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL;
    return ptrace(PTRACE_SEIZE, pid, 0, options) < 0 ? -errno : 0;
}

/* Here and below, ESRCH means that the tracee was killed while stopped. Its exit is on its way. */
static pid_t event_message(pid_t tid) {
    unsigned long message = 0;
    if (ptrace(PTRACE_GETEVENTMSG, tid, 0, &message) < 0 && errno != ESRCH) die("PTRACE_GETEVENTMSG");
    return message;
}

static void on_exit_of(struct runner *runner, struct tracee *tracee, int status) {
    int32_t code = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    call_finish(runner, tracee, -EINTR);
    /* The kernel reports a process's first thread last. */
    if (tracee->tid == tracee->pid) {
        field_number(event_begin(runner, "exit", tracee->pid), "code", code);
        event_end(runner);
    }
    if (tracee->leads) command_ended(runner, tracee->command, code);
    tracee_remove(runner, tracee);
}

/* A thread that executes a program takes over the first thread's ID, and no exit is reported for its own. */
static void on_exec(struct runner *runner, struct tracee *leader) {
    struct tracee *caller = tracee_find(runner, event_message(leader->tid));
    if (caller && caller != leader) {
        call_finish(runner, leader, -EINTR);
        call_finish(runner, caller, 0);
        tracee_remove(runner, caller);
    }
    call_finish(runner, leader, 0);
    leader->standing = UNEXAMINED;
}

void tracer_resume(struct tracee *tracee, bool stays_stopped, long signal) {
    int how = stays_stopped ? PTRACE_LISTEN : tracee->call.rule ? PTRACE_SYSCALL : PTRACE_CONT;
    if (ptrace(how, tracee->tid, 0, signal) < 0 && errno != ESRCH) die("resume a tracee");
    call_meanwhile(tracee);
}

static void on_stop(struct runner *runner, struct tracee *tracee, int event, int signal) {
    long deliver = 0;
    bool stays_stopped = false;
    switch (event) {
    case PTRACE_EVENT_SECCOMP:
        call_enter(runner, tracee);
        break;
    case PTRACE_EVENT_EXEC: on_exec(runner, tracee); break;
    case PTRACE_EVENT_FORK:
    case PTRACE_EVENT_VFORK:
    case PTRACE_EVENT_CLONE: tracee_forked(runner, tracee, event_message(tracee->tid)); break;
    case PTRACE_EVENT_STOP: stays_stopped = signal != SIGTRAP; break; /* job control */
    default:
        if (signal == SYSCALL_STOP) call_return(runner, tracee);
        else deliver = signal;
    }
    bool is_call = event == PTRACE_EVENT_SECCOMP || signal == SYSCALL_STOP;
    if (is_call && tracee->call.is_about_file) pairing_count(runner, tracee);
    else pairing_end(runner);
    if (event != PTRACE_EVENT_SECCOMP || !relay_hold(runner, tracee)) tracer_resume(tracee, stays_stopped, deliver);
}

/* Handles one stop or exit. Returns false if there was none. */
bool tracer_step(struct runner *runner, int wait_flags) {
    int status;
    pid_t tid = waitpid(-1, &status, __WALL | wait_flags);
    if (tid < 0 && errno != ECHILD) die("waitpid");
    if (tid <= 0) return false;
    /* As PID 1 we also reap orphans, whose exits we have already seen as their tracer. */
    struct tracee *tracee = WIFSTOPPED(status) ? tracee_stopped(runner, tid) : tracee_find(runner, tid);
    if (tracee && WIFSTOPPED(status)) on_stop(runner, tracee, status >> 16, WSTOPSIG(status));
    else if (tracee) on_exit_of(runner, tracee, status);
    return true;
}

/* A fork either completes before this signal is sent, or fails because of it, so once is enough. */
void tracer_kill_all(struct runner *runner) {
    if (kill(-1, SIGKILL) < 0 && errno != ESRCH) die("kill");
    while (tracer_step(runner, 0)) {}
}
