/* Namespaces, mounts and privileges. Only sealing is shared: the rest is the native back end's. */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define OPEN_FILES 65536

/* Calls that C libraries before 2022 do not declare. Their numbers are the same everywhere. */
#define NR_MOVE_MOUNT 429
#define MOVE_FROM_DESCRIPTOR 0x4
#define NR_MOUNT_SETATTR 442
#define SETATTR_RECURSIVE 0x8000
struct mount_attributes {
    uint64_t set, clear, propagation, userns_fd;
};

/* Returns in the new PID 1. The keeper stays behind to reap it. */
void clone_namespaces(int channel, bool with_user) {
    long flags = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
    pid_t pid = syscall(SYS_clone, flags | (with_user ? CLONE_NEWUSER : 0) | SIGCHLD, 0, 0, 0, 0);
    if (pid < 0) die(with_user ? "create a user namespace" : "create namespaces");
    if (pid == 0) return;
    int status;
    if (close(channel) < 0 || waitpid(pid, &status, 0) < 0) die("wait for the runner");
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

/* The mounts that follow may name paths relative to the stage. */
int confine_stage(struct runner *runner, struct request *request) {
    runner->user = take_account(request);
    runner->root_capabilities = take_number(request);
    runner->has_one_id = take_number(request);
    runner->sets_groups = take_number(request);
    if (mount("none", "/", "", MS_REC | MS_PRIVATE, "") < 0 || chdir(take_string(request)) < 0) return -errno;
    /* An overlay reads and writes its layers as whoever mounted it, so that must not be the host's root. */
    return runner->root_capabilities && user_set_ids(runner, &runner->user) < 0 ? -errno : 0;
}

/* The skeleton has every mount point but those that lie directly in a fresh tmpfs. */
static int make_mount_point(int tree, const char *source, const char *target) {
    struct stat about;
    if (access(target, F_OK) == 0) return 0;
    if ((tree < 0 ? stat(source, &about) : fstat(tree, &about)) < 0) return -1;
    return S_ISDIR(about.st_mode) ? mkdir(target, 0755) : mknod(target, S_IFREG | 0644, 0);
}

int confine_mount(struct request *request) {
    uint32_t flags = take_number(request);
    struct mount_attributes attributes = {.set = take_number(request)};
    const char *source = take_string(request), *target = take_string(request);
    const char *type = take_string(request), *options = take_string(request);
    int tree = request->header.fd_count ? request->fds[0] : -1; /* the source, if the launcher has opened it for us */
    if (flags & MS_BIND && make_mount_point(tree, source, target) < 0) return -errno;
    if (tree < 0 && mount(source, target, type, flags, options) < 0) return -errno;
    if (tree >= 0 && syscall(NR_MOVE_MOUNT, tree, "", AT_FDCWD, target, MOVE_FROM_DESCRIPTOR) < 0) return -errno;
    /* Unlike a remount, this reaches submounts and leaves alone the flags that are locked. */
    if (attributes.set && syscall(NR_MOUNT_SETATTR, AT_FDCWD, target, SETATTR_RECURSIVE, &attributes, sizeof attributes) < 0)
        return -errno;
    return 0;
}

static int raise_loopback(void) {
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    int any = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return any < 0 || ioctl(any, SIOCSIFFLAGS, &loopback) < 0 ? -1 : close(any);
}

int confine_enter(const struct runner *runner, struct request *request) {
    const char *root = take_string(request), *hostname = take_string(request);
    if (sethostname(hostname, strlen(hostname)) < 0 || raise_loopback() < 0) return -errno;
    /* As in a container, any user may listen on any port. The setting is this network namespace's. */
    int result = runner->root_capabilities ? write_setting("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0") : 0;
    if (result < 0) return result;
    /* Pivoting onto itself stacks the old root on the new one, from where it can be detached. */
    if (chdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0) return -errno;
    return chdir("/") < 0 || user_drop_privileges(runner) < 0 ? -errno : 0;
}

static int take_rules(struct runner *runner, struct request *request) {
    uint32_t length = take_number(request);
    if (length == 0 || length > BPF_MAXINSNS) return -EINVAL;
    size_t size = length * sizeof(struct sock_filter);
    const void *program = take_bytes(request, size);
    runner->filter = (struct sock_fprog){length, memcpy(allocate(size), program, size)};
    while (request_has_more(request)) {
        struct rule rule;
        memcpy(&rule, take_bytes(request, sizeof rule), sizeof rule);
        if (rule.number >= MAX_CALLS || rule.name[sizeof rule.name - 1]) return -EINVAL;
        runner->rules[rule.number] = rule;
    }
    return 0;
}

/* No command starts before this, and nothing is mounted after it. */
int confine_seal(struct runner *runner, struct request *request) {
    runner->max_tracees = take_number(request);
    runner->cpus = take_number(request);
    int result = take_rules(runner, request);
    if (result < 0) return result;
    /* Each descriptor is a cgroup's list of members. Joining is many times quicker than being moved. */
    for (int i = 0; i < request->header.fd_count; i++)
        if (write(request->fds[i], "0", 1) < 0) return -errno;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0) return -errno;
    /* A limit of 0 still pipes cores to the host's handler; the kernel takes 1 to mean none at all. */
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){1, 1}) < 0 && errno != EPERM) return -errno;
    /* Each back end hands down a soft limit of its own, and 1024 is too few for real agents. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0) return -errno;
    files.rlim_cur = files.rlim_max < OPEN_FILES ? files.rlim_max : OPEN_FILES;
    if (setrlimit(RLIMIT_NOFILE, &files) < 0) return -errno;
    umask(022);
    runner->sealed = true;
    return 0;
}
