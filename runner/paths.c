/* Works out where a tracee's path leads. We share its mounts and its root, and can read all that it can. */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_LINKS 40 /* as in the kernel */

static void name_fd(pid_t tid, int fd, char name[64]) {
    if (fd == AT_FDCWD) snprintf(name, 64, "/proc/%d/cwd", tid);
    else snprintf(name, 64, "/proc/%d/fd/%d", tid, fd);
}

static bool read_link(const char *name, char resolved[RESOLVED_MAX]) {
    ssize_t length = readlink(name, resolved, PATH_MAX);
    resolved[length < 0 ? 0 : length] = 0;
    return length > 0;
}

bool path_of_fd(pid_t tid, int fd, char resolved[RESOLVED_MAX]) {
    char name[64];
    name_fd(tid, fd, name);
    return read_link(name, resolved);
}

/* Returns a descriptor of ours from which paths lead where they do from that one, or -1. */
int path_open_fd(pid_t tid, int fd) {
    char name[64];
    name_fd(tid, fd, name);
    return open(name, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

bool path_of_program(pid_t pid, char resolved[RESOLVED_MAX]) {
    char name[64];
    snprintf(name, sizeof name, "/proc/%d/exe", pid);
    return read_link(name, resolved);
}

/* S_IRUSR and S_IWUSR say what a descriptor is open for. Zero if there is no such descriptor. */
mode_t mode_of_fd(pid_t tid, int fd) {
    char name[64];
    struct stat about;
    name_fd(tid, fd, name);
    return lstat(name, &about) == 0 ? about.st_mode : 0;
}

/* All zeros if there is no such descriptor. */
struct stat stat_of_fd(pid_t tid, int fd) {
    char name[64];
    struct stat about;
    name_fd(tid, fd, name);
    return stat(name, &about) == 0 ? about : (struct stat){0};
}

/* While a path is walked, the root is the empty string. */
static size_t drop_last(char *resolved, size_t length) {
    while (length && resolved[--length] != '/') {}
    resolved[length] = 0;
    return length;
}

/* Read by us, these two links would lead to the runner. */
static ssize_t read_link_as(const struct tracee *tracee, const char *path, char target[RESOLVED_MAX]) {
    if (!strcmp(path, "/proc/self")) return snprintf(target, PATH_MAX, "%d", tracee->pid);
    if (!strcmp(path, "/proc/thread-self")) return snprintf(target, PATH_MAX, "%d/task/%d", tracee->pid, tracee->tid);
    return readlink(path, target, PATH_MAX);
}

/* Follows links as far as the path exists, and takes the rest as written. Returns false if it cannot tell. */
bool path_resolve(const struct tracee *tracee, struct lookup lookup, const char *path, char resolved[RESOLVED_MAX]) {
    char expanded[RESOLVED_MAX], target[RESOLVED_MAX];
    resolved[0] = 0;
    if (!*path && lookup.stops_in_proc) {
        name_fd(tracee->tid, lookup.dirfd, resolved);
        return true;
    }
    if ((path[0] != '/' || lookup.in_root) && !path_of_fd(tracee->tid, lookup.dirfd, resolved)) return false;
    size_t length = strcmp(resolved, "/") ? strlen(resolved) : 0, root = lookup.in_root ? length : 0;
    bool exists = !lookup.as_written;
    for (int links = 0; *(path += strspn(path, "/"));) {
        const char *name = path;
        size_t size = strcspn(name, "/");
        path += size;
        if (lookup.as_written && !strncmp(resolved, "/proc", 5)) return false;
        if (size <= 2 && !strncmp(name, "..", size)) {
            if (size == 2 && length > root) length = drop_last(resolved, length);
            continue;
        }
        if (length + size + 2 > RESOLVED_MAX) return false;
        resolved[length++] = '/';
        memcpy(resolved + length, name, size);
        resolved[length += size] = 0;
        bool stops = !lookup.follow || (lookup.stops_in_proc && !strncmp(resolved, "/proc/", 6));
        if (!exists || (!*path && stops)) continue;

        ssize_t target_length = read_link_as(tracee, resolved, target);
        if (target_length < 0 && errno == ENAMETOOLONG && length >= PATH_MAX) return false;
        if (target_length < 0 || ++links > MAX_LINKS) {
            exists = target_length < 0 && errno == EINVAL;
            continue;
        }
        if (target_length + strlen(path) >= RESOLVED_MAX) return false;
        strcpy(target + target_length, path);
        path = strcpy(expanded, target);
        length = path[0] == '/' ? root : drop_last(resolved, length);
        resolved[length] = 0;
    }
    if (length == 0) strcpy(resolved, "/");
    return !lookup.as_written || strncmp(resolved, "/proc", 5);
}
