/* Leads a TCP connection to the launcher, for programs that know nothing of a proxy.
 *
 * The caller is held while the launcher decides. We then begin to connect its socket to the launcher's port, and the
 * kernel lets its own call finish that connection, whatever address it names.
 */
#include "runner.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NR_PIDFD_GETFD 438

static int option_of(int fd, int name) {
    int value;
    return getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value}) < 0 ? -1 : value;
}

/* Returns our own descriptor for the socket that is being connected, or -1 if it is not for TCP. */
static int borrow_socket(const struct tracee *tracee) {
    int process = syscall(SYS_pidfd_open, tracee->pid, 0);
    int fd = process < 0 ? -1 : syscall(NR_PIDFD_GETFD, process, tracee->call.peer.fd, 0);
    if (process >= 0 && close(process) < 0) die("close");
    if (fd < 0 || option_of(fd, SO_PROTOCOL) == IPPROTO_TCP) return fd;
    if (close(fd) < 0) die("close");
    return -1;
}

/* Returns whether the call must wait for a RELEASE. */
bool relay_hold(struct runner *runner, struct tracee *tracee) {
    struct call *call = &tracee->call;
    const char *host = call->peer.host;
    if (!runner->relays || !call->rule || call->rule->action != CONNECT || !*host) return false;
    if (!strcmp(host, "127.0.0.1") || !strcmp(host, "::1") || command_of_harness_has(runner, tracee->pid)) return false;
    int fd = borrow_socket(tracee);
    if (fd < 0) return false;
    if (close(fd) < 0) die("close");
    struct { uint32_t tid, port; char host[sizeof call->peer.host]; } notice = {tracee->tid, call->peer.port, ""};
    strcpy(notice.host, host);
    channel_send(runner->channel, HELD, 0, &notice, sizeof notice, -1);
    return call->is_held = true;
}

/* Returns the port that the socket now has, or 0. */
static int begin_connecting(int fd, uint16_t port) {
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    v6.sin6_addr = (struct in6_addr){.s6_addr = {[10] = 0xff, 0xff, 127, 0, 0, 1}};
    bool is_v4 = option_of(fd, SO_DOMAIN) == AF_INET;
    if (!is_v4 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int)) < 0 && errno != EINVAL) return 0;
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0) return 0;
    bool has_begun = (is_v4 ? connect(fd, (void *)&v4, sizeof v4) : connect(fd, (void *)&v6, sizeof v6)) < 0 && errno == EINPROGRESS;
    if (fcntl(fd, F_SETFL, flags) < 0 || !has_begun || getsockname(fd, (void *)&v6, &(socklen_t){sizeof v6}) < 0) return 0;
    return ntohs(v6.sin6_port); /* at the same offset in both */
}

int relay_release(struct runner *runner, struct request *request) {
    struct tracee *tracee = tracee_find(runner, take_number(request) & INT32_MAX);
    uint16_t port = take_number(request);
    if (!tracee || !tracee->call.is_held) return 0;
    int fd = port ? borrow_socket(tracee) : -1, own_port = fd < 0 ? 0 : begin_connecting(fd, port);
    if (fd >= 0 && close(fd) < 0) die("close");
    tracee->call.is_held = false;
    tracee->call.is_relayed = own_port;
    tracer_resume(tracee, false, 0);
    return own_port;
}
