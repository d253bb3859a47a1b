/* Reads and writes a stopped tracee's memory. */
#include "runner.h"

#include <string.h>
#include <sys/uio.h>

#define SMALLEST_PAGE 4096
#define FIRST_READ 256
#define MAX_ARGUMENT_BYTES (128 << 10) /* the kernel's MAX_ARG_STRLEN */
#define MAX_ARGUMENTS_BYTES (1 << 20)

bool read_memory(pid_t tid, uint64_t address, void *buffer, size_t length) {
    struct iovec local = {buffer, length}, remote = {(void *)(uintptr_t)address, length};
    return process_vm_readv(tid, &local, 1, &remote, 1, 0) == (ssize_t)length;
}

bool write_memory(pid_t tid, uint64_t address, const void *buffer, size_t length) {
    struct iovec local = {(void *)buffer, length}, remote = {(void *)(uintptr_t)address, length};
    return process_vm_writev(tid, &local, 1, &remote, 1, 0) == (ssize_t)length;
}

/* A string that does not fit is cut: the kernel refuses those anyway. */
bool read_string(pid_t tid, uint64_t address, char *buffer, size_t size) {
    for (size_t have = 0; have < size - 1;) {
        /* The next page may not be mapped, so no read crosses into it. Most strings are short. */
        size_t length = SMALLEST_PAGE - (address + have) % SMALLEST_PAGE;
        if (have == 0 && length > FIRST_READ) length = FIRST_READ;
        if (length > size - 1 - have) length = size - 1 - have;
        if (!read_memory(tid, address + have, buffer + have, length)) return false;
        if (memchr(buffer + have, 0, length)) return true;
        have += length;
    }
    buffer[size - 1] = 0;
    return true;
}

bool read_arguments(pid_t tid, uint64_t address, struct text *fields) {
    char argument[MAX_ARGUMENT_BYTES];
    bool readable = true, cut = false;
    text_add_key(fields, "argv");
    text_add(fields, "[", 1);
    for (size_t i = 0; address; i++) {
        uint64_t pointer;
        if (!(readable = read_memory(tid, address + i * sizeof pointer, &pointer, sizeof pointer)) || !pointer) break;
        if (!(readable = read_string(tid, pointer, argument, sizeof argument))) break;
        if ((cut = fields->length > MAX_ARGUMENTS_BYTES)) break;
        if (i) text_add(fields, ",", 1);
        text_add_quoted(fields, argument);
    }
    text_add(fields, "]", 1);
    if (cut) field_string(fields, "detail", "the arguments were cut");
    return readable;
}
