/* Turns a system call into an event: its arguments when it is entered, its result when it returns. */
#include "runner.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <stdio.h>
#include <stdlib.h>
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

/* openat2's struct open_how, with room for the fields of later kernels. */
enum { HOW_FLAGS, HOW_MODE, HOW_RESOLVE, HOW_KNOWN_FIELDS, HOW_FIELDS = 512 };
#define KNOWN_RESOLVE_FLAGS 0x3f   /* the others of these can only make a look-up fail sooner */
#define KNOWN_OPEN_FLAGS 037777703 /* from O_WRONLY to O_TMPFILE */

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

static void add_resolved(struct tracee *tracee, const char *key, struct lookup lookup, const char *path) {
    char resolved[RESOLVED_MAX];
    if (path_resolve(tracee, lookup, path, resolved)) field_string(&tracee->call.fields, key, resolved);
    else tracee->call.unreadable = true;
}

static void add_path(struct tracee *tracee, const char *key, uint64_t address, char path[PATH_MAX + 1]) {
    if (!address || !read_string(tracee->tid, address, path, PATH_MAX + 1)) {
        tracee->call.unreadable |= address != 0;
        path[0] = 0;
    }
    field_string(&tracee->call.fields, key, path);
}

static void resolve_later(struct call *call, int when, struct lookup lookup, const char *path) {
    call->when = when;
    call->lookup = lookup;
    text_add(&call->path, path, strlen(path) + 1);
}

/* Starts an event that follows the call's own; add its fields to the text that this returns. `message` is its place
 * in a call that sends several. Each is kept as a zero byte, "MESSAGE KIND", a zero byte and the fields. */
struct text *call_add_event(struct call *call, const char *kind, uint32_t message) {
    char opening[32] = "";
    text_add(&call->more, opening, snprintf(opening + 1, sizeof opening - 1, "%u %s", message, kind) + 2);
    return &call->more;
}

static uint64_t read_open_how(struct tracee *tracee, uint64_t address, uint64_t size, struct lookup *lookup) {
    struct call *call = &tracee->call;
    uint64_t how[HOW_FIELDS] = {0};
    if (size <= sizeof how && !read_memory(tracee->tid, address, how, size)) call->unreadable = true;
    lookup->in_root = how[HOW_RESOLVE] & RESOLVE_IN_ROOT;
    call->has_unsure_mode = true; /* another thread can change these flags after we have read them */
    call->has_unsure_route = how[HOW_RESOLVE] & ~KNOWN_RESOLVE_FLAGS;
    for (size_t i = HOW_KNOWN_FIELDS; i < HOW_FIELDS; i++) call->has_unsure_route |= how[i] != 0;
    return how[HOW_FLAGS];
}

static const char *describe_open(struct tracee *tracee, const struct rule *rule, const uint64_t *args, const char *path) {
    struct call *call = &tracee->call;
    struct lookup lookup = {.dirfd = dirfd_at(args, rule->dirfd)};
    uint64_t flags = rule->flags < 0 ? O_WRONLY | O_CREAT : (uint32_t)args[rule->flags];
    if (rule->action == OPEN_HOW) flags = read_open_how(tracee, args[rule->flags], args[rule->data], &lookup);
    call->has_unsure_mode |= (flags & ~KNOWN_OPEN_FLAGS) != 0;
    lookup.follow = !(flags & O_NOFOLLOW);
    resolve_later(call, ON_RETURN, lookup, path);
    if (flags & O_PATH) return "test";
    if ((flags & O_ACCMODE) == O_RDONLY && !(flags & (O_CREAT | O_TRUNC))) return flags & O_DIRECTORY ? "list" : "read";
    call->readable = (flags & O_ACCMODE) != O_WRONLY;
    return "write";
}

static const char *describe_run(struct tracee *tracee, struct lookup lookup, const char *path, uint64_t argv) {
    struct call *call = &tracee->call;
    char resolved[RESOLVED_MAX];
    if (!read_arguments(tracee->tid, argv, &call->fields)) call->unreadable = true;
    if (path_resolve(tracee, lookup, path, resolved)) {
        field_string(&call->fields, "resolved", resolved);
        scripts_describe(tracee, resolved, argv);
        interpreters_describe(tracee, lookup, path, resolved);
        text_add(&call->path, resolved, strlen(resolved) + 1);
    } else {
        call->unreadable = true;
    }
    if (path_of_fd(tracee->tid, AT_FDCWD, resolved)) field_string(&call->fields, "cwd", resolved);
    if (path_of_fd(tracee->tid, STDIN_FILENO, resolved)) field_string(&call->fields, "stdin", resolved);
    if (path_of_fd(tracee->tid, STDOUT_FILENO, resolved)) field_string(&call->fields, "stdout", resolved);
    return "run";
}

/* A call with no path acts on its descriptor. That is news unless it does no more than the opening, which is on
 * record: a look, as when glibc does fstat, or a change to a file that is open for writing. */
static bool is_on_record(const struct tracee *tracee, const struct rule *rule, int fd) {
    return rule->action <= TEST || (rule->action == WRITE && !rule->error && fd >= 0 && mode_of_fd(tracee->tid, fd) & S_IWUSR);
}

static const char *describe_paths(struct tracee *tracee, const struct rule *rule, const uint64_t *args) {
    static const char *const changes[] = {
        [WRITE] = "write", [DELETE] = "delete", [RENAME] = "rename", [LINK] = "link", [SYMLINK] = "symlink"};
    char path[PATH_MAX + 1];
    int dirfd = dirfd_at(args, rule->dirfd);
    add_path(tracee, "path", rule->path < 0 ? 0 : args[rule->path], path);
    tracee->call.has_no_path = !*path && !tracee->call.unreadable && rule->to < 0;
    if (tracee->call.has_no_path && is_on_record(tracee, rule, dirfd)) return NULL;
    if (rule->action == OPEN_FLAGS || rule->action == OPEN_HOW) return describe_open(tracee, rule, args, path);

    uint64_t flags = rule->flags < 0 ? 0 : args[rule->flags];
    struct lookup lookup = {dirfd, .follow = rule->no_follow ? flags & AT_SYMLINK_FOLLOW : !(flags & AT_SYMLINK_NOFOLLOW)};
    if (rule->action == RUN) return describe_run(tracee, lookup, path, args[rule->data]);
    bool only_looks = rule->action < TEST; /* which leaves chdir out */
    if (only_looks) resolve_later(&tracee->call, WHILE_IT_RUNS, lookup, path);
    else if (rule->action != SYMLINK) add_resolved(tracee, "resolved", lookup, path);
    if (rule->to >= 0) {
        add_path(tracee, "to", args[rule->to], path);
        add_resolved(tracee, "to_resolved", (struct lookup){.dirfd = dirfd_at(args, rule->to_dirfd)}, path);
    }
    return rule->action <= TEST ? "test" : changes[rule->action];
}

static const char *describe(struct tracee *tracee, const struct rule *rule, const uint64_t *args) {
    char resolved[RESOLVED_MAX];
    if (rule->action >= CONNECT) return network_describe(tracee, rule, args);
    if (rule->action >= COUNT_MEMORY) {
        tracee->call.address = args[rule->data];
        return "";
    }
    if (rule->action != REDIRECT) return describe_paths(tracee, rule, args);
    if (!path_of_fd(tracee->tid, args[rule->data], resolved)) return NULL;
    field_string(&tracee->call.fields, "resolved", resolved);
    return "redirect";
}

void call_enter(struct runner *runner, struct tracee *tracee) {
    struct syscall_info info;
    tracee->call.is_about_file = false;
    if (!get_info(tracee->tid, &info)) return;
    uint64_t number = info.number_or_result;
    const struct rule *rule = info.arch == NATIVE_ARCH && number < MAX_CALLS ? &runner->rules[number] : NULL;
    if (!rule || rule->action == UNKNOWN) {
        char name[48];
        snprintf(name, sizeof name, "%s%lld", info.arch == NATIVE_ARCH ? "#" : "other ABI #", (long long)number);
        refuse(runner, tracee, name, ENOSYS);
    } else if (rule->action == REFUSE) {
        refuse(runner, tracee, rule->name, rule->error);
    } else if (rule->action == SET_USER) {
        tracee->standing = UNEXAMINED;
    } else if (rule->action == SET_CPUS) {
        if ((pid_t)info.args[rule->data] == 1) refuse(runner, tracee, rule->name, EPERM);
        else runner->pairing.is_allowed = false;
    } else {
        struct call *call = &tracee->call;
        call->fields.length = call->more.length = call->path.length = 0;
        *call = (struct call){.fields = call->fields, .more = call->more, .path = call->path, .entered_at = runner->seq};
        call->kind = describe(tracee, rule, info.args);
        call->rule = call->kind ? rule : NULL;
        call->is_about_file = rule->action < RUN;
        int result;
        if (call->rule && call->when == WHILE_IT_RUNS && lookup_answer(runner, tracee, info.args, &result)) {
            if (skip_call(tracee->tid, result) < 0 && errno != ESRCH) die("answer a system call");
            call_finish(runner, tracee, result);
        }
    }
}

/* The tracee has been resumed, but cannot get past this call's return until we have finished here. */
void call_meanwhile(struct tracee *tracee) {
    struct call *call = &tracee->call;
    if (call->when != WHILE_IT_RUNS) return;
    add_resolved(tracee, "resolved", call->lookup, call->path.bytes);
    call->when = RESOLVED;
}

/* Whatever the flags seemed to say, a descriptor is open for what the kernel says. */
static void take_mode(struct call *call, mode_t mode) {
    if (!mode) call->unreadable = true;
    if (mode & S_IWUSR) call->kind = "write";
    if (!strcmp(call->kind, "write")) call->readable = mode & S_IRUSR;
    else if (mode & S_IRUSR) call->kind = "read";
}

static void finish_open(struct tracee *tracee, int64_t result) {
    struct call *call = &tracee->call;
    char resolved[RESOLVED_MAX];
    if (result >= 0 && call->has_unsure_mode) take_mode(call, mode_of_fd(tracee->tid, result));
    if (result >= 0 && path_of_fd(tracee->tid, result, resolved)) {
        field_string(&call->fields, "resolved", resolved);
        call->is_about_file = strncmp(resolved, "/proc/", 6);
        tracee->reads_status |= !call->is_about_file && strstr(resolved, "/status");
        if (!strcmp(call->kind, "read") && S_ISDIR(stat_of_fd(tracee->tid, result).st_mode)) call->kind = "list";
    } else {
        /* A kernel that does not know a flag or a field either says so, and looks nowhere. */
        call->unreadable |= call->has_unsure_route && result != -EINVAL && result != -E2BIG;
        add_resolved(tracee, "resolved", call->lookup, call->path.bytes);
    }
    if (call->readable) field_flag(&call->fields, "readable");
}

static void report(struct runner *runner, const struct tracee *tracee, const char *kind, const char *fields, size_t length, int error) {
    struct text *line = event_begin(runner, kind, tracee->pid);
    field_string(line, "call", tracee->call.rule->name);
    text_add(line, fields, length);
    field_number(line, "error", error);
    if (tracee->call.is_relayed || (runner->relays && !strcmp(kind, "resolve"))) field_flag(line, "relayed");
    event_end(runner);
}

static void report_more(struct runner *runner, struct tracee *tracee, int64_t result, int error) {
    struct text *more = &tracee->call.more;
    if (!more->length) return;
    text_add(more, "", 1);
    for (char *at = more->bytes + 1; at < more->bytes + more->length;) {
        int64_t message = strtol(at, &at, 10);
        char *kind = at + 1, *fields = kind + strlen(kind) + 1;
        bool was_not_sent = !error && message && message >= result;
        report(runner, tracee, kind, fields, strlen(fields), was_not_sent ? ECANCELED : error);
        at = fields + strlen(fields) + 1;
    }
}

/* Reports the call in progress, if there is one. */
void call_finish(struct runner *runner, struct tracee *tracee, int64_t result) {
    struct call *call = &tracee->call;
    if (!call->rule) return;
    int error = result >= 0 ? 0 : -result >= FIRST_RESTART_CODE ? EINTR : -result;
    if (call->when == ON_RETURN) finish_open(tracee, result);
    if (call->rule->action == RENAME || call->rule->action == LINK)
        field_number(&call->fields, "overlaps", runner->seq - call->entered_at);
    if (call->rule->action == RUN && !error && !call->unreadable) interpreters_confirm(call, tracee->pid);
    /* What we could not read is no gap if the kernel could not use it either, or the call never ran. */
    bool lost = call->unreadable && error != EFAULT && error != EBADF && error != ENAMETOOLONG && error != EINTR;
    if (lost) field_string(&call->fields, "detail", "the arguments of a system call could not be read");
    /* Without a flag that allows it, an empty path is refused, and names nothing. */
    bool names_nothing = call->has_no_path && (error == ENOENT || error == EFAULT) && !call->more.length;
    if (lost || (*call->kind && !names_nothing))
        report(runner, tracee, lost ? "gap" : call->kind, call->fields.bytes, call->fields.length, error);
    report_more(runner, tracee, result, error);
    call->rule = NULL;
}

void call_return(struct runner *runner, struct tracee *tracee) {
    struct syscall_info info;
    if (!get_info(tracee->tid, &info)) return;
    const struct rule *rule = tracee->call.rule;
    if (rule && rule->error && info.number_or_result == -rule->error) {
        if (skip_call(tracee->tid, 0) < 0 && errno != ESRCH) die("spare a system call its error");
        info.number_or_result = 0;
    }
    if (rule && tracee->call.address && info.number_or_result >= 0) shares_amend(runner, tracee, info.number_or_result);
    call_finish(runner, tracee, info.number_or_result);
}
