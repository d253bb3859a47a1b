/* usage: runner inherit FD | connect SOCKET | clone FD | clone-user FD
 *
 * The first two are for back ends that have made the namespaces already. See runner.h.
 */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define STOPS_BETWEEN_POLLS 256

static int open_channel(const char *mode, const char *where) {
    if (!strcmp(mode, "connect")) return channel_connect(where);
    int channel = atoi(where);
    if (fcntl(channel, F_SETFD, FD_CLOEXEC) < 0) die("the channel");
    if (strcmp(mode, "inherit")) clone_namespaces(channel, !strcmp(mode, "clone-user"));
    return channel;
}

/* From inside, PID 1 gets only the signals that it has asked for. Commands inherit these defaults. */
static int watch_children(void) {
    for (int number = 1; number < NSIG; number++)
        if (signal(number, SIG_DFL) == SIG_ERR && errno != EINVAL) die("signal");
    sigset_t only;
    if (sigemptyset(&only) < 0 || sigaddset(&only, SIGCHLD) < 0 || sigprocmask(SIG_SETMASK, &only, NULL) < 0) die("sigprocmask");
    int children = signalfd(-1, &only, SFD_CLOEXEC | SFD_NONBLOCK);
    if (children < 0) die("signalfd");
    return children;
}

/* The pidfd lets the launcher find, kill and await us on any back end. */
static void greet(int channel) {
    int self = syscall(SYS_pidfd_open, 1, 0);
    if (self < 0) die("pidfd_open");
    channel_send(channel, REPLY, 0, &(int32_t){0}, sizeof(int32_t), self);
    if (close(self) < 0) die("close");
}

static bool await_stop(struct runner *runner, int stops) {
    return runner->pairing.since_us ? pairing_wait(runner) : stops && spin_wait(runner);
}

static _Noreturn void serve(struct runner *runner, int children) {
    for (;;) {
        int stops = 0;
        while (stops < STOPS_BETWEEN_POLLS && (tracer_step(runner, WNOHANG) || await_stop(runner, stops))) stops++;
        bool busy = stops == STOPS_BETWEEN_POLLS;
        commands_tend(runner);
        struct pollfd watched[] = {{.fd = runner->channel, .events = POLLIN}, {.fd = children, .events = POLLIN}};
        int ready = poll(watched, 2, busy ? 0 : TICK_MS);
        if (ready < 0 && errno != EINTR) die("poll");
        if (ready == 0 && !busy) events_flush(runner);
        struct signalfd_siginfo ignored;
        if (watched[1].revents && read(children, &ignored, sizeof ignored) < 0 && errno != EAGAIN) die("read signalfd");
        if (watched[0].revents) {
            struct request request;
            if (!channel_receive(runner->channel, &request)) {
                events_close(runner);
                _exit(0);
            }
            clock_hear(runner);
            request_serve(runner, &request);
            request_free(&request);
        }
    }
}

int main(int argc, char **argv) {
    errno = EINVAL;
    if (argc != 3) die("the runner is started by sandbox, not by hand");
    struct runner *runner = allocate(sizeof *runner);
    runner->log = -1;
    runner->channel = open_channel(argv[1], argv[2]);
    /* Anywhere else, kill(-1) would reach all of the user's processes. */
    errno = EPERM;
    if (getpid() != 1) die("the runner must be PID 1");
    if (clock_gettime(CLOCK_MONOTONIC, &runner->started) < 0) die("clock_gettime");
    int children = watch_children();
    greet(runner->channel);
    serve(runner, children);
}
