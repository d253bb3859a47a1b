/* Starts a command: filtered and traced before any code of its own runs. */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

struct invocation {
    bool terminal, is_harness;
    int64_t timeout_us;
    struct account user;
    const char *cwd;
    char **argv, **env;
    const int *stdio;
};

static char **take_strings(struct request *request) {
    uint32_t count = take_number(request);
    if (count > request->header.length) count = request->header.length + 1; /* so that take_string objects */
    char **strings = allocate((count + 1) * sizeof *strings);
    for (uint32_t i = 0; i < count; i++) strings[i] = take_string(request);
    return strings;
}

static _Noreturn void give_up(const char *what, int code) {
    dprintf(STDERR_FILENO, "sandbox: %s: %s\n", what, code == 127 ? "command not found" : strerror(errno));
    _exit(code);
}

static int isolate(const struct runner *runner, const struct invocation *command) {
    sigset_t none;
    if (sigemptyset(&none) < 0 || sigprocmask(SIG_SETMASK, &none, NULL) < 0 || setsid() < 0) return -1;
    for (int fd = 0; fd < 3; fd++)
        if (dup2(command->stdio[fd], fd) < 0) return -1;
    if (command->terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0) return -1;
    /* Once we are dumpable, other commands can open our descriptors and write to our memory. So the
     * channel and the log go, and the filter comes, first. Without a tracer it fails all that it traces. */
    if (close(runner->channel) < 0 || close(runner->log) < 0 || user_become(runner, &command->user) < 0) return -1;
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &runner->filter, 0, 0) < 0) return -1;
    return prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
}

static _Noreturn void become(const struct runner *runner, const struct invocation *command, int parent) {
    int error = isolate(runner, command) < 0 ? errno : 0;
    char traced;
    if (write(parent, &error, sizeof error) < 0 || error || read(parent, &traced, 1) != 1) _exit(EXIT_FAULT);
    if (chdir(command->cwd) < 0) give_up(command->cwd, 126);
    environ = command->env;
    execvp(command->argv[0], command->argv);
    give_up(command->argv[0], errno == ENOENT ? 127 : 126);
}

/* When memory runs out, the kernel should kill a command, and not the runner or the host's programs. */
static int offer_to_oom_killer(pid_t pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/oom_score_adj", pid);
    return write_setting(path, "1000");
}

static int release(struct runner *runner, const struct invocation *command, pid_t pid, int child, uint32_t id) {
    int error = ECHILD, result;
    if (read(child, &error, sizeof error) < 0 || error) return -error;
    if ((result = user_finish(runner, &command->user, pid)) < 0) return result;
    if ((result = offer_to_oom_killer(pid)) < 0 || (result = tracer_seize(pid)) < 0) return result;
    command_add(runner, id, command->stdio, command->timeout_us, command->is_harness);
    tracee_add(runner, pid, pid, 1, id)->leads = true;
    /* If it has been killed meanwhile, its exit is on its way. */
    if (send(child, "", 1, MSG_NOSIGNAL) < 0 && errno != EPIPE) die("release a command");
    return 0;
}

static int start(struct runner *runner, const struct invocation *command, uint32_t id) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) return -errno;
    pid_t pid = fork();
    int result = pid < 0 ? -errno : 0;
    if (close(ends[pid == 0 ? 0 : 1]) < 0) die("close");
    if (pid == 0) become(runner, command, ends[1]);
    if (pid > 0) result = release(runner, command, pid, ends[0], id);
    if (close(ends[0]) < 0) die("close");
    return result;
}

int spawn_command(struct runner *runner, struct request *request) {
    struct invocation command = {.stdio = request->fds};
    uint32_t turn = take_number(request);
    command.terminal = take_number(request);
    command.is_harness = take_number(request);
    command.timeout_us = take_amount(request);
    command.user = take_account(request);
    command.cwd = take_string(request);
    command.argv = take_strings(request);
    command.env = take_strings(request);
    if (turn) runner->turn = turn;
    int result = request->header.fd_count == 3 && command.argv[0] ? start(runner, &command, request->header.id) : -EINVAL;
    free(command.argv);
    free(command.env);
    return result;
}
