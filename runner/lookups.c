/* Answers a look-up at its first stop, from our own copy of the path, which saves the second.
 *
 * We do so only where our answer must be the kernel's: the caller sees files as we do, and the path passes no link and
 * does not enter /proc. Whatever else happens, the caller makes the call itself.
 */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NR_FACCESSAT2 439
#define STATX_BYTES 256
#define UNANSWERED 1

/* Returns whether the call's flags and other arguments are ones that the kernel accepts whatever the path. */
static bool is_usual(const struct rule *rule, const uint64_t *args, int flags) {
    switch (rule->action) {
    case TEST_STAT: return !(flags & ~(AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT));
    case TEST_STATX: return !(flags & ~(AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT)) && (int)args[rule->data - 1] >= 0;
    case TEST_ACCESS: return !(flags & ~(AT_SYMLINK_NOFOLLOW | AT_EACCESS)) && !(args[rule->data] & ~7);
    case TEST_LINK: return (int)args[rule->data] > 0;
    default: return false;
    }
}

static int ask(const struct tracee *tracee, const uint64_t *args, int flags, int file) {
    const struct rule *rule = tracee->call.rule;
    uint64_t data = args[rule->data], about[STATX_BYTES / sizeof(uint64_t)];
    switch (rule->action) {
    case TEST_STAT:
        return syscall(SYS_fstat, file, about) == 0 && write_memory(tracee->tid, data, about, sizeof(struct stat)) ? 0 : UNANSWERED;
    case TEST_STATX:
        if (syscall(SYS_statx, file, "", flags | AT_EMPTY_PATH, (int)args[rule->data - 1], about) < 0) return UNANSWERED;
        return write_memory(tracee->tid, data, about, sizeof about) ? 0 : UNANSWERED;
    case TEST_ACCESS: return syscall(NR_FACCESSAT2, file, "", data, flags | AT_EMPTY_PATH) == 0 ? 0 : UNANSWERED;
    default: return -EINVAL; /* it is no link, or we could not have opened it */
    }
}

/* Returns true if the call needs no running. Its event then lacks only the result. */
bool lookup_answer(struct runner *runner, struct tracee *tracee, const uint64_t *args, int *result) {
    struct call *call = &tracee->call;
    const struct rule *rule = call->rule;
    int flags = rule->flags < 0 ? 0 : args[rule->flags];
    if (!runner->takes_shortcuts || call->unreadable || !is_usual(rule, args, flags) || !user_is_as_ours(runner, tracee)) return false;

    const char *path = call->path.bytes;
    char resolved[RESOLVED_MAX];
    struct lookup lookup = call->lookup;
    lookup.as_written = true;
    if (!path_resolve(tracee, lookup, path, resolved)) return false;
    int folder = *path == '/' ? AT_FDCWD : path_open_fd(tracee->tid, lookup.dirfd);
    if (folder == -1) return false;
    bool takes_final_link = !lookup.follow && rule->action != TEST_LINK;
    uint64_t how[] = {O_PATH | O_CLOEXEC | (takes_final_link ? O_NOFOLLOW : 0), 0, RESOLVE_NO_SYMLINKS};
    int file = syscall(NR_OPENAT2, folder, path, how, sizeof how);
    *result = file >= 0 ? ask(tracee, args, flags, file) : errno == ENOENT ? -ENOENT : UNANSWERED;
    if ((file >= 0 && close(file) < 0) || (folder >= 0 && close(folder) < 0)) die("close");
    if (*result == UNANSWERED) return false;
    field_string(&call->fields, "resolved", resolved);
    call->when = RESOLVED;
    return true;
}
