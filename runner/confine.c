/* Namespaces, mounts and privileges. Only sealing is shared: the rest is the native back end's. */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <net/if.h>
#include <sched.h>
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

/* mount_setattr(2), which C libraries before 2022 do not declare. Its number is the same everywhere. */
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

/* The skeleton has every mount point but those that lie directly in a fresh tmpfs. */
static int make_mount_point(const char *source, const char *target) {
    struct stat about;
    if (access(target, F_OK) == 0) return 0;
    if (stat(source, &about) < 0) return -1;
    return S_ISDIR(about.st_mode) ? mkdir(target, 0755) : mknod(target, S_IFREG | 0644, 0);
}

int confine_mount(struct request *request) {
    uint32_t flags = take_number(request);
    struct mount_attributes attributes = {.set = take_number(request)};
    const char *source = take_string(request), *target = take_string(request);
    const char *type = take_string(request), *options = take_string(request);
    if (flags & MS_BIND && make_mount_point(source, target) < 0) return -errno;
    if (mount(source, target, type, flags, options) < 0) return -errno;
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

static int drop_privileges(uid_t uid, gid_t gid) {
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability, 0, 0, 0) >= 0; capability++)
        if (prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) < 0) return -1;
    /* An ordinary user's namespace may not call setgroups, and keeps that user's own groups. */
    if (getuid() == 0 && setgroups(0, NULL) < 0) return -1;
    if (setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0) return -1;
    struct __user_cap_header_struct version = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capset, &version, none);
}

int confine_enter(struct request *request) {
    uid_t uid = take_number(request);
    gid_t gid = take_number(request);
    const char *root = take_string(request), *hostname = take_string(request);
    if (sethostname(hostname, strlen(hostname)) < 0 || raise_loopback() < 0) return -errno;
    /* Pivoting onto itself stacks the old root on the new one, from where it can be detached. */
    if (chdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0) return -errno;
    return chdir("/") < 0 || drop_privileges(uid, gid) < 0 ? -errno : 0;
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
