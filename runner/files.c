/* Puts the harness's files in a running sandbox, and takes them away again.
 *
 * The agent may have prepared the place. So whatever has the name is unlinked first, and nothing that exists is opened.
 */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#define OPEN_FOLDERS 16

enum placement { NOTHING, FOLDER, REGULAR_FILE, SYMBOLIC_LINK };

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *where) {
    (void)about, (void)kind, (void)where;
    return remove(path);
}

/* Returns 1 if the folder was there already. A file's descriptor is for the launcher to fill. */
int files_place(struct request *request, int *fd) {
    uint32_t placement = take_number(request), mode = take_number(request);
    const char *path = take_string(request), *target = take_string(request);
    struct stat about;
    if (lstat(path, &about) == 0) {
        if (placement == FOLDER && S_ISDIR(about.st_mode)) return 1;
        if (nftw(path, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) < 0) return -errno;
    }
    switch (placement) {
    case NOTHING: return 0;
    case FOLDER: return mkdir(path, mode) < 0 || chmod(path, mode) < 0 ? -errno : 0;
    case REGULAR_FILE: return (*fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)) < 0 ? -errno : 0;
    case SYMBOLIC_LINK: return symlink(target, path) < 0 ? -errno : 0;
    default: return -EINVAL;
    }
}
