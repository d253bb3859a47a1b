/* For libFuzzer: `make fuzz`. An input is bytes on the channel, or a path whose resolution must be the kernel's. */
#include "../../runner/runner.h"

#include <assert.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static jmp_buf after_death;
static int null;

/* The linker leads the runner's calls here. */
_Noreturn void __wrap_die(const char *what) {
    assert(!strcmp(what, "malformed request"));
    longjmp(after_death, 1);
}

int __wrap_kill(pid_t pid, int signal) { return (void)pid, (void)signal, 0; }

int LLVMFuzzerInitialize(void) {
    static const char *const links[][2] = {{"..", "a/u"}, {"a/b", "r"}, {"/usr", "s"}, {"l", "l"}, {"x/y", "d"}, {"../../r/", "a/b/t"}};
    null = open("/dev/null", O_WRONLY);
    assert(mkdir("tree", 0700) == 0 && chdir("tree") == 0 && mkdir("a", 0700) == 0 && mkdir("a/b", 0700) == 0);
    assert(close(creat("a/f", 0600)) == 0);
    for (size_t i = 0; i < sizeof links / sizeof *links; i++) assert(symlink(links[i][0], links[i][1]) == 0);
    return 0;
}

/* The other requests would change this machine. tests/runtime/test_channel.py sends them to a real runner. */
static bool is_harmless(uint16_t type) {
    return type == SEAL || type == PROBE || type == SPAWN || type == SIGNAL || type == NOTE || type == BEGIN ||
           type == PING || type >= RELAY;
}

static void fuzz_channel(const uint8_t *bytes, size_t size, bool is_sealed) {
    static struct runner runner;
    static struct request request;
    int ends[2];
    assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && write(ends[0], bytes, size) >= 0 && close(ends[0]) == 0);
    runner = (struct runner){.channel = ends[1], .log = null, .sealed = is_sealed, .events_left = 3, .events = runner.events};
    request = (struct request){0};
    if (!setjmp(after_death)) {
        while (channel_receive(ends[1], &request) && is_harmless(request.header.type)) {
            request_serve(&runner, &request);
            request_free(&request);
        }
    }
    free(request.payload);
    free(runner.filter.filter);
    assert(close(ends[1]) == 0);
}

static void fuzz_path(const uint8_t *bytes, size_t size, bool follow) {
    char path[PATH_MAX + 1] = "", ours[RESOLVED_MAX], kernels[RESOLVED_MAX];
    memcpy(path, bytes, size < PATH_MAX ? size : PATH_MAX);
    struct tracee self = {.tid = getpid(), .pid = getpid()};
    path_resolve(&self, (struct lookup){AT_FDCWD, .as_written = true}, path, ours);
    bool is_known = path_resolve(&self, (struct lookup){AT_FDCWD, .follow = follow}, path, ours);
    int fd = open(path, O_PATH | (follow ? 0 : O_NOFOLLOW));
    if (fd < 0) return;
    assert(path_of_fd(self.tid, fd, kernels) && close(fd) == 0);
    assert(is_known && (*kernels != '/' || !strcmp(ours, kernels)));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size) (bytes[0] & 1 ? fuzz_channel : fuzz_path)(bytes + 1, size - 1, bytes[0] & 2);
    return 0;
}
