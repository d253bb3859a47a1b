/* Describes where a tracee connects or sends to. */
#include "runner.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define DNS_PORT 53
#define DNS_HEADER 12
#define DNS_NAME_MAX 255
#define MAX_MESSAGES 1024 /* the kernel sends no more at once */

union address {
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
    char terminated[sizeof(struct sockaddr_un) + 1];
};

static const char *describe_address(struct tracee *tracee, int fd, bool binds, uint64_t pointer, uint32_t size) {
    struct call *call = &tracee->call;
    union address address;
    char text[RESOLVED_MAX];
    memset(&address, 0, sizeof address);
    if (!pointer || size < sizeof(sa_family_t)) return NULL;
    if (!read_memory(tracee->tid, pointer, &address, size < sizeof address.local ? size : sizeof address.local)) {
        call->unreadable = true;
        return "connect";
    }
    sa_family_t family = address.local.sun_family;
    const char *path = address.terminated + offsetof(struct sockaddr_un, sun_path);
    if (family == AF_UNIX && *path) {
        field_string(&call->fields, "path", path);
        if (path_resolve(tracee, (struct lookup){AT_FDCWD, .follow = !binds}, path, text))
            field_string(&call->fields, "resolved", text);
        else call->unreadable = true;
        return binds ? "write" : "connect";
    }
    if (binds || (family != AF_INET && family != AF_INET6)) return NULL;
    const void *host = family == AF_INET ? (const void *)&address.v4.sin_addr : (const void *)&address.v6.sin6_addr;
    if (!inet_ntop(family, host, text, sizeof text)) die("inet_ntop");
    field_string(&call->fields, "host", text);
    int port = ntohs(address.v4.sin_port); /* at the same offset in both */
    field_number(&call->fields, "port", port);
    call->peer.fd = fd;
    call->peer.port = port;
    strcpy(call->peer.host, text);
    if (port == DNS_PORT) tracee->dns_socket = stat_of_fd(tracee->tid, fd).st_ino;
    return "connect";
}

/* With the network off, a program's try at a host goes no further than its DNS query. */
static bool describe_dns_query(struct tracee *tracee, uint64_t pointer, size_t size) {
    unsigned char packet[DNS_HEADER + DNS_NAME_MAX + 1];
    if (size > sizeof packet) size = sizeof packet;
    if (size <= DNS_HEADER || !read_memory(tracee->tid, pointer, packet, size)) return false;
    bool one_plain_question = (packet[2] & 0xfe) == 0 && !memcmp(packet + 4, "\0\1\0\0\0\0", 6);
    size_t at = DNS_HEADER;
    while (one_plain_question && at < size && packet[at] && packet[at] < 64) {
        size_t label = packet[at];
        packet[at] = '.';
        at += label + 1;
    }
    if (at == DNS_HEADER || at >= size || packet[at]) return false;
    tracee->call.fields.length = 0; /* the name says more than the name server's address */
    field_string(&tracee->call.fields, "host", (char *)packet + DNS_HEADER + 1);
    return true;
}

static const char *describe_send(struct tracee *tracee, int fd, uint64_t address, uint32_t size, struct iovec data) {
    const char *kind = describe_address(tracee, fd, false, address, size);
    bool to_name_server = tracee->dns_socket && tracee->dns_socket == stat_of_fd(tracee->tid, fd).st_ino;
    return to_name_server && describe_dns_query(tracee, (uintptr_t)data.iov_base, data.iov_len) ? "resolve" : kind;
}

static const char *describe_message(struct tracee *tracee, int fd, uint64_t pointer) {
    struct msghdr message;
    struct iovec data;
    if (!read_memory(tracee->tid, pointer, &message, sizeof message)) {
        tracee->call.unreadable = true;
        return "connect";
    }
    if (!message.msg_iovlen || !read_memory(tracee->tid, (uintptr_t)message.msg_iov, &data, sizeof data))
        data = (struct iovec){0};
    return describe_send(tracee, fd, (uintptr_t)message.msg_name, message.msg_namelen, data);
}

/* Each message gets an event, unless it repeats the one before, as a resolver's two questions about a name do. */
static const char *describe_messages(struct tracee *tracee, int fd, uint64_t pointer, uint32_t count) {
    struct call *call = &tracee->call;
    struct text *fields = &call->fields, *previous = &call->path;
    for (uint32_t i = 0; i < count && i < MAX_MESSAGES && !call->unreadable; i++) {
        const char *kind = describe_message(tracee, fd, pointer + i * sizeof(struct mmsghdr));
        bool is_new = fields->length && (fields->length != previous->length || memcmp(fields->bytes, previous->bytes, fields->length));
        if (kind && is_new) text_add(call_add_event(call, kind, i), fields->bytes, fields->length);
        previous->length = 0;
        text_add(previous, fields->bytes, fields->length);
        fields->length = 0;
    }
    return call->more.length || call->unreadable ? "" : NULL;
}

/* Adds the call's fields and returns its kind of event, or NULL if it names no destination. */
const char *network_describe(struct tracee *tracee, const struct rule *rule, const uint64_t *args) {
    int fd = args[0];
    const uint64_t *address = args + rule->data; /* and then its size */
    if (rule->action == SEND_MESSAGE) return describe_messages(tracee, fd, *address, rule->flags < 0 ? 1 : args[rule->flags]);
    if (rule->action != SEND) return describe_address(tracee, fd, rule->action == BIND, address[0], address[1]);
    return describe_send(tracee, fd, address[0], address[1], (struct iovec){(void *)(uintptr_t)args[1], args[2]});
}
