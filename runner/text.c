/* Growing buffers, and the JSON that goes into them. */
#include "runner.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The sandbox dies with us, and its log lacks a closing record: a fault can never look clean. */
void die(const char *what) {
    fprintf(stderr, "%s: %s\n", what, strerror(errno));
    _exit(EXIT_FAULT);
}

void *allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) die("calloc");
    return memory;
}

void text_add(struct text *text, const void *bytes, size_t length) {
    if (length == 0) return;
    if (text->length + length > text->capacity) {
        text->capacity = 2 * (text->length + length);
        text->bytes = realloc(text->bytes, text->capacity);
        if (!text->bytes) die("realloc");
    }
    memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
}

/* The length of the character at `s` if JSON can hold it as it is, or else 0. */
static size_t plain_length(const unsigned char *s) {
    if (s[0] < 0x80) return s[0] >= ' ' && s[0] != '"' && s[0] != '\\';
    if (s[0] < 0xc2 || s[0] > 0xf4) return 0;
    /* These bounds on the second byte rule out overlong forms, surrogates and all past U+10FFFF. */
    unsigned char low = s[0] == 0xe0 ? 0xa0 : s[0] == 0xf0 ? 0x90 : 0x80;
    unsigned char high = s[0] == 0xed ? 0x9f : s[0] == 0xf4 ? 0x8f : 0xbf;
    if (s[1] < low || s[1] > high) return 0;
    size_t length = s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;
    for (size_t i = 2; i < length; i++)
        if ((s[i] & 0xc0) != 0x80) return 0;
    return length;
}

static void add_escaped(struct text *text, unsigned char byte) {
    static const char plain[] = "\"\\\b\f\n\r\t", escaped[] = "\"\\bfnrt";
    const char *known = strchr(plain, byte);
    char escape[8];
    /* A byte that is not UTF-8 becomes a lone surrogate, as in Python's os.fsdecode. */
    int length = known ? snprintf(escape, sizeof escape, "\\%c", escaped[known - plain])
                       : snprintf(escape, sizeof escape, "\\u%04x", byte < 0x80 ? byte : 0xdc00 + byte);
    text_add(text, escape, length);
}

void text_add_quoted(struct text *text, const char *string) {
    const unsigned char *rest = (const unsigned char *)string;
    text_add(text, "\"", 1);
    while (*rest) {
        size_t run = 0, step;
        while ((step = plain_length(rest + run))) run += step;
        text_add(text, rest, run);
        rest += run;
        if (*rest) add_escaped(text, *rest++);
    }
    text_add(text, "\"", 1);
}

void text_add_key(struct text *text, const char *key) {
    text_add(text, ",\"", 2);
    text_add(text, key, strlen(key));
    text_add(text, "\":", 2);
}

/* Empty and zero fields are left out. */
void field_string(struct text *text, const char *key, const char *value) {
    if (!*value) return;
    text_add_key(text, key);
    text_add_quoted(text, value);
}

void field_flag(struct text *text, const char *key) {
    text_add_key(text, key);
    text_add(text, "true", 4);
}

void field_number(struct text *text, const char *key, int64_t value) {
    if (!value) return;
    char digits[24];
    text_add_key(text, key);
    text_add(text, digits, snprintf(digits, sizeof digits, "%lld", (long long)value));
}
