/* Turns a system call into an event: its arguments when it is entered, its result when it returns. */
#include "runner.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <unistd.h>

/* The kernel's ptrace_syscall_info, which not every C library declares. */
#define GET_SYSCALL_INFO 0x420e
struct syscall_info {
    uint8_t op, padding[3];
    uint32_t arch;
    uint64_t instruction_pointer, stack_pointer;
    int64_t number_or_result;
    uint64_t args[6];
};
#define FIRST_RESTART_CODE 512 /* the kernel's own errnos, for a call that a signal interrupted */

#if defined(__x86_64__)
#define NATIVE_ARCH AUDIT_ARCH_X86_64
static long skip_call(pid_t tid, long result) {
    if (ptrace(PTRACE_POKEUSER, tid, offsetof(struct user_regs_struct, orig_rax), -1L) < 0) return -1;
    return ptrace(PTRACE_POKEUSER, tid, offsetof(struct user_regs_struct, rax), result);
}
#elif defined(__aarch64__)
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
static long skip_call(pid_t tid, long result) {
    int none = -1;
    if (ptrace(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &(struct iovec){&none, sizeof none}) < 0) return -1;
    return ptrace(PTRACE_SETREGSET, tid, NT_PRSTATUS, &(struct iovec){&result, sizeof result}); /* x0 alone */
}
#else
#error "the runner supports x86-64 and arm64"
#endif

static bool get_info(pid_t tid, struct syscall_info *info) {
    if (ptrace(GET_SYSCALL_INFO, tid, sizeof *info, info) >= 0) return true;
    if (errno != ESRCH) die("PTRACE_GET_SYSCALL_INFO");
    return false;
}

static void refuse(struct runner *runner, const struct tracee *tracee, const char *name, int error) {
    if (skip_call(tracee->tid, -error) < 0 && errno != ESRCH) die("refuse a system call");
    struct text *line = event_begin(runner, "refused", tracee->pid);
    field_string(line, "call", name);
    field_number(line, "error", error);
    event_end(runner);
}

static int dirfd_at(const uint64_t *args, int position) { return position < 0 ? AT_FDCWD : (int)args[position]; }

static void add_resolved(struct tracee *tracee, const char *key, int dirfd, const char *path, bool follow) {
    char resolved[RESOLVED_MAX];
    if (path_resolve(tracee, dirfd, path, follow, resolved)) field_string(&tracee->call.fields, key, resolved);
    else tracee->call.unreadable = true;
}

static void add_path(struct tracee *tracee, const char *key, uint64_t address, char path[PATH_MAX + 1]) {
    if (!address || !read_string(tracee->tid, address, path, PATH_MAX + 1)) {
        tracee->call.unreadable |= address != 0;
        path[0] = 0;
    }
    field_string(&tracee->call.fields, key, path);
}

static void resolve_later(struct call *call, int when, int dirfd, const char *path, bool follow) {
    call->when = when;
    call->dirfd = dirfd;
    call->follow = follow;
    text_add(&call->path, path, strlen(path) + 1);
}

static const char *describe_open(struct tracee *tracee, const struct rule *rule, const uint64_t *args, const char *path) {
    struct call *call = &tracee->call;
    uint64_t flags = rule->flags < 0 ? O_WRONLY | O_CREAT : args[rule->flags];
    if (rule->action == OPEN_HOW && !read_memory(tracee->tid, args[rule->flags], &flags, sizeof flags)) call->unreadable = true;
    resolve_later(call, ON_RETURN, dirfd_at(args, rule->dirfd), path, !(flags & O_NOFOLLOW));
    if (flags & O_PATH) return "test";
    if ((flags & O_ACCMODE) == O_RDONLY && !(flags & (O_CREAT | O_TRUNC))) return flags & O_DIRECTORY ? "list" : "read";
    if ((flags & O_ACCMODE) != O_WRONLY) {
        text_add_key(&call->fields, "readable");
        text_add(&call->fields, "true", 4);
    }
    return "write";
}

static void describe_run(struct tracee *tracee, uint64_t argv) {
    char resolved[RESOLVED_MAX];
    if (!read_arguments(tracee->tid, argv, &tracee->call.fields)) tracee->call.unreadable = true;
    if (path_of_fd(tracee->tid, AT_FDCWD, resolved)) field_string(&tracee->call.fields, "cwd", resolved);
    if (path_of_fd(tracee->tid, STDIN_FILENO, resolved)) field_string(&tracee->call.fields, "stdin", resolved);
    if (path_of_fd(tracee->tid, STDOUT_FILENO, resolved)) field_string(&tracee->call.fields, "stdout", resolved);
}

static const char *describe_paths(struct tracee *tracee, const struct rule *rule, const uint64_t *args) {
    static const char *const kinds[] = {[TEST] = "test", [WRITE] = "write",     [DELETE] = "delete", [RENAME] = "rename",
                                        [LINK] = "link", [SYMLINK] = "symlink", [RUN] = "run"};
    char path[PATH_MAX + 1];
    add_path(tracee, "path", args[rule->path], path);
    /* An empty path means the descriptor itself, whose opening is on record. This is how glibc does fstat. */
    if (!*path && !tracee->call.unreadable && rule->action != RUN && rule->action != LINK) return NULL;
    if (rule->action == OPEN_FLAGS || rule->action == OPEN_HOW) return describe_open(tracee, rule, args, path);

    uint64_t flags = rule->flags < 0 ? 0 : args[rule->flags];
    bool follow = rule->no_follow ? flags & AT_SYMLINK_FOLLOW : !(flags & AT_SYMLINK_NOFOLLOW);
    int dirfd = dirfd_at(args, rule->dirfd);
    bool only_looks = rule->action == TEST && rule->dirfd >= 0; /* which leaves chdir out */
    if (only_looks) resolve_later(&tracee->call, WHILE_IT_RUNS, dirfd, path, follow);
    else if (rule->action != SYMLINK) add_resolved(tracee, "resolved", dirfd, path, follow);
    if (rule->action == RUN) describe_run(tracee, args[rule->data]);
    if (rule->to >= 0) {
        add_path(tracee, "to", args[rule->to], path);
        add_resolved(tracee, "to_resolved", dirfd_at(args, rule->to_dirfd), path, false);
    }
    return kinds[rule->action];
}

static const char *describe(struct tracee *tracee, const struct rule *rule, const uint64_t *args) {
    char resolved[RESOLVED_MAX];
    if (rule->action >= CONNECT) return network_describe(tracee, rule, args);
    if (rule->action != REDIRECT) return describe_paths(tracee, rule, args);
    if (!path_of_fd(tracee->tid, args[rule->data], resolved)) return NULL;
    field_string(&tracee->call.fields, "resolved", resolved);
    return "redirect";
}

void call_enter(struct runner *runner, struct tracee *tracee) {
    struct syscall_info info;
    if (!get_info(tracee->tid, &info)) return;
    uint64_t number = info.number_or_result;
    const struct rule *rule = info.arch == NATIVE_ARCH && number < MAX_CALLS ? &runner->rules[number] : NULL;
    if (!rule || rule->action == UNKNOWN) {
        char name[48];
        snprintf(name, sizeof name, "%s%lld", info.arch == NATIVE_ARCH ? "#" : "other ABI #", (long long)number);
        refuse(runner, tracee, name, ENOSYS);
    } else if (rule->action == REFUSE) {
        refuse(runner, tracee, rule->name, rule->error);
    } else {
        struct call *call = &tracee->call;
        call->fields.length = call->path.length = 0;
        call->unreadable = false;
        call->when = RESOLVED;
        call->kind = describe(tracee, rule, info.args);
        call->rule = call->kind ? rule : NULL;
    }
}

/* The tracee has been resumed, but cannot get past this call's return until we have finished here. */
void call_meanwhile(struct tracee *tracee) {
    struct call *call = &tracee->call;
    if (call->when != WHILE_IT_RUNS) return;
    add_resolved(tracee, "resolved", call->dirfd, call->path.bytes, call->follow);
    call->when = RESOLVED;
}

static void finish_open(struct tracee *tracee, int64_t result) {
    struct call *call = &tracee->call;
    char resolved[RESOLVED_MAX];
    if (result >= 0 && path_of_fd(tracee->tid, result, resolved)) {
        field_string(&call->fields, "resolved", resolved);
        if (!strcmp(call->kind, "read") && S_ISDIR(stat_of_fd(tracee->tid, result).st_mode)) call->kind = "list";
    } else {
        add_resolved(tracee, "resolved", call->dirfd, call->path.bytes, call->follow);
    }
}

/* Reports the call in progress, if there is one. */
void call_finish(struct runner *runner, struct tracee *tracee, int64_t result) {
    struct call *call = &tracee->call;
    if (!call->rule) return;
    int error = result >= 0 ? 0 : -result >= FIRST_RESTART_CODE ? EINTR : -result;
    if (call->when == ON_RETURN) finish_open(tracee, result);
    /* What we could not read is no gap if the kernel could not use it either, or the call never ran. */
    bool lost = call->unreadable && error != EFAULT && error != EBADF && error != ENAMETOOLONG && error != EINTR;
    struct text *line = event_begin(runner, lost ? "gap" : call->kind, tracee->pid);
    field_string(line, "call", call->rule->name);
    text_add(line, call->fields.bytes, call->fields.length);
    field_number(line, "error", error);
    if (lost) field_string(line, "detail", "the arguments of a system call could not be read");
    event_end(runner);
    call->rule = NULL;
}

void call_return(struct runner *runner, struct tracee *tracee) {
    struct syscall_info info;
    if (get_info(tracee->tid, &info)) call_finish(runner, tracee, info.number_or_result);
}
