/* Who the runner and its commands are, and what they may do.
 *
 * By default nobody has a capability. In a sandbox with users of its own, root has those that the launcher
 * names, and the runner has two more. All count only in the sandbox's user namespace. Lacking
 * CAP_SYS_PTRACE, root cannot reach a runner that is not dumpable.
 */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* To read a process that has changed its user; to give root another number. */
#define RUNNER_ONLY (1u << CAP_SYS_PTRACE | 1u << CAP_SETFCAP)
#define STANDING_BYTES 4096

struct account take_account(struct request *request) {
    struct account user = {0};
    user.uid = take_number(request);
    user.gid = take_number(request);
    user.group_count = take_number(request);
    if (user.group_count > MAX_GROUPS) malformed();
    for (uint32_t i = 0; i < user.group_count; i++) user.groups[i] = take_number(request);
    return user;
}

/* Ends with `text` in the file, or returns a negative errno. */
int write_setting(const char *path, const char *text) {
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0) return -errno;
    int result = write(fd, text, strlen(text)) < 0 ? -errno : 0;
    return close(fd) < 0 ? -errno : result;
}

static int set_capabilities(uint32_t effective, uint32_t permitted) {
    struct __user_cap_header_struct version = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{.effective = effective, .permitted = permitted}};
    return syscall(SYS_capset, &version, sets);
}

static int bound_capabilities(uint32_t kept) {
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability, 0, 0, 0) >= 0; capability++)
        if ((capability >= 32 || !(kept >> capability & 1)) && prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) < 0) return -1;
    return 0;
}

static uint32_t capabilities_of(const struct runner *runner, const struct account *user) {
    return user->uid == 0 ? runner->root_capabilities : 0;
}

static uint32_t own_capabilities(const struct runner *runner) {
    return runner->root_capabilities ? runner->root_capabilities | RUNNER_ONLY : 0;
}

/* An ordinary user's namespace of one ID may not call setgroups, and keeps that user's own groups. */
int user_set_ids(const struct runner *runner, const struct account *user) {
    if (runner->sets_groups && setgroups(user->group_count, user->groups) < 0) return -1;
    return setresgid(user->gid, user->gid, user->gid) < 0 ? -1 : setresuid(user->uid, user->uid, user->uid);
}

int user_drop_privileges(const struct runner *runner) {
    if (bound_capabilities(runner->root_capabilities) < 0 || user_set_ids(runner, &runner->user) < 0) return -1;
    return set_capabilities(own_capabilities(runner), own_capabilities(runner));
}

/* For a moment, the runner can do only what the agent can. */
void user_act_as_agent(const struct runner *runner, bool as_agent) {
    uint32_t own = own_capabilities(runner);
    if (own && set_capabilities(as_agent ? capabilities_of(runner, &runner->user) : own, own) < 0) die("capset");
}

/* With one ID to go round, another user is that ID under another number, in a namespace of its own. */
static bool is_alias(const struct runner *runner, const struct account *user) {
    return runner->has_one_id && (user->uid != runner->user.uid || user->gid != runner->user.gid);
}

/* In a command, before it has its filter. */
int user_become(const struct runner *runner, const struct account *user) {
    if (!runner->root_capabilities) return 0;
    if (is_alias(runner, user)) {
        if (unshare(CLONE_NEWUSER) < 0 || bound_capabilities(runner->root_capabilities) < 0) return -1;
    } else if (user_set_ids(runner, user) < 0) {
        return -1;
    }
    return set_capabilities(capabilities_of(runner, user), capabilities_of(runner, user));
}

static int map_one(pid_t pid, const char *file, uint32_t inside, uint32_t outside) {
    char path[64], line[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    snprintf(line, sizeof line, "%u %u 1", inside, outside);
    return write_setting(path, line);
}

/* In the runner, once the command has called user_become. */
int user_finish(const struct runner *runner, const struct account *user, pid_t pid) {
    if (!is_alias(runner, user)) return 0;
    int result = map_one(pid, "uid_map", user->uid, runner->user.uid);
    return result < 0 ? result : map_one(pid, "gid_map", user->gid, runner->user.gid);
}

/* Reads what decides the files that a thread may see: its namespace of users, its IDs and its capabilities. */
static bool read_standing(pid_t tid, char standing[STANDING_BYTES], uint32_t *capabilities) {
    char path[64], status[STANDING_BYTES] = "";
    snprintf(path, sizeof path, "/proc/%d/ns/user", tid);
    ssize_t length = readlink(path, standing, 64);
    if (length < 0 || !read_status(tid, status, sizeof status)) return false;
    const char *ids = strstr(status, "\nUid:"), *after_ids = strstr(status, "\nFDSize:"), *groups = strstr(status, "\nGroups:");
    const char *after_groups = strstr(status, "\nNStgid:"), *effective = strstr(status, "\nCapEff:");
    if (!ids || !after_ids || !groups || !after_groups || !effective) return false;
    snprintf(standing + length, STANDING_BYTES - length, "%.*s%.*s", (int)(after_ids - ids), ids, (int)(after_groups - groups), groups);
    *capabilities = strtoull(effective + strlen("\nCapEff:"), NULL, 16);
    return true;
}

/* Whether a thread sees files just as we do, outside /proc. */
bool user_is_as_ours(const struct runner *runner, struct tracee *tracee) {
    if (!runner->root_capabilities) return true;
    if (tracee->standing == UNEXAMINED) {
        char ours[STANDING_BYTES], theirs[STANDING_BYTES];
        uint32_t capabilities;
        bool is_known = read_standing(1, ours, &capabilities) && read_standing(tracee->tid, theirs, &capabilities);
        tracee->standing = is_known && capabilities == runner->root_capabilities && !strcmp(ours, theirs) ? AS_OURS : OTHER;
    }
    return tracee->standing == AS_OURS;
}
