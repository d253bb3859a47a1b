/* Serves one request from the launcher. */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

static char probe(const char *path) {
    struct stat about;
    struct statvfs filesystem;
    if (lstat(path, &about) < 0) return errno == ENOENT || errno == ENOTDIR ? '-' : errno == EACCES ? 'x' : '?';
    if (S_ISLNK(about.st_mode)) return 'l';
    if (statvfs(path, &filesystem) < 0) return '?';
    return filesystem.f_flag & ST_RDONLY ? 'r' : 'w';
}

static int probe_paths(struct request *request, struct text *reply) {
    while (request_has_more(request)) text_add(reply, &(char){probe(take_string(request))}, 1);
    return 0;
}

static int open_path(const struct runner *runner, struct request *request, int *fd) {
    int flags = take_number(request), mode = take_number(request);
    /* Without O_NONBLOCK, a FIFO left at this path would hang the runner. And a link that the agent planted must
     * not lead through /proc/self to our own descriptors. */
    uint64_t how[] = {flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, flags & O_CREAT ? mode : 0, RESOLVE_NO_MAGICLINKS};
    const char *path = take_string(request);
    user_act_as_agent(runner, true);
    *fd = syscall(NR_OPENAT2, AT_FDCWD, path, how, sizeof how);
    int result = *fd < 0 ? -errno : 0;
    user_act_as_agent(runner, false);
    return result;
}

static int listen_on_loopback(struct runner *runner, struct request *request, int *fd) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    address.sin_port = htons(take_number(request));
    *fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*fd < 0 || bind(*fd, (struct sockaddr *)&address, sizeof address) < 0) return -errno;
    if (listen(*fd, SOMAXCONN) < 0 || getsockname(*fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0) return -errno;
    if (runner->clock.port_count < MAX_PORTS) runner->clock.ports[runner->clock.port_count++] = ntohs(address.sin_port);
    return 0;
}

static int new_socket(struct request *request, int *fd) {
    int family = take_number(request), type = take_number(request);
    return (*fd = socket(family, type | SOCK_CLOEXEC, 0)) < 0 ? -errno : 0;
}

static int signal_command(struct runner *runner, struct request *request) {
    uint32_t id = take_number(request), signal = take_number(request);
    struct command *command = command_find(runner, id);
    if (command && (signal == SIGSTOP || signal == SIGCONT)) command->suspended = signal == SIGSTOP;
    return tracees_signal(runner, id, signal);
}

static int begin(struct runner *runner, struct request *request) {
    if (runner->log >= 0 || request->header.fd_count != 1) return -EINVAL;
    runner->events_left = take_amount(request);
    runner->deadline_us = take_amount(request);
    runner->memory_bytes = take_amount(request);
    runner->most_cpus = take_number(request);
    if ((runner->takes_shortcuts = take_number(request))) pairing_allow(runner);
    runner->log = fcntl(request->fds[0], F_DUPFD_CLOEXEC, 3);
    return runner->log < 0 ? -errno : 0;
}

static int note_event(struct runner *runner, struct request *request) {
    struct text *line = event_begin(runner, take_string(request), 0);
    size_t length = request->header.length - request->position;
    text_add(line, take_bytes(request, length), length);
    event_end(runner);
    return 0;
}

static int stop(struct runner *runner, struct text *reply) {
    int64_t wall_us = clock_read(runner);
    runner->deadline_us = 0;
    events_close(runner);
    commands_tend(runner);
    struct rusage used;
    if (getrusage(RUSAGE_CHILDREN, &used) < 0) return -errno;
    int64_t seconds = used.ru_utime.tv_sec + used.ru_stime.tv_sec;
    int64_t figures[] = {seconds * 1000000 + used.ru_utime.tv_usec + used.ru_stime.tv_usec, used.ru_maxrss, wall_us};
    text_add(reply, figures, sizeof figures);
    return 0;
}

static int dispatch(struct runner *runner, struct request *request, struct text *reply, int *fd) {
    if ((request->header.type <= SEAL) == runner->sealed) return -EPERM;
    if ((request->header.type == SPAWN || request->header.type == NOTE) && runner->log < 0) return -EPERM;
    switch (request->header.type) {
    case STAGE: return confine_stage(runner, request);
    case MOUNT: return confine_mount(request);
    case ENTER: return confine_enter(runner, request);
    case SEAL: return confine_seal(runner, request);
    case PROBE: return probe_paths(request, reply);
    case OPEN: return open_path(runner, request, fd);
    case LISTEN: return listen_on_loopback(runner, request, fd);
    case SPAWN: return spawn_command(runner, request);
    case SIGNAL: return signal_command(runner, request);
    case NOTE: return note_event(runner, request);
    case STOP: return stop(runner, reply);
    case BEGIN: return begin(runner, request);
    case PLACE: return files_place(request, fd);
    case SOCKET: return new_socket(request, fd);
    case RELAY: runner->relays = true; return 0;
    case RELEASE: return relay_release(runner, request);
    case PING: clock_start(runner); return 0;
    default: return -ENOSYS;
    }
}

void request_serve(struct runner *runner, struct request *request) {
    struct text reply = {0};
    int fd = -1;
    pairing_end(runner);
    text_add(&reply, &(int32_t){0}, sizeof(int32_t));
    int32_t result = dispatch(runner, request, &reply, &fd);
    *(int32_t *)reply.bytes = result;
    events_flush(runner);
    channel_send(runner->channel, REPLY, request->header.id, reply.bytes, reply.length, result < 0 ? -1 : fd);
    if (fd >= 0 && close(fd) < 0) die("close");
    free(reply.bytes);
    if (request->header.type == STOP) _exit(0);
}
