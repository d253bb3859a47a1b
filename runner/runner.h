/* The runner: PID 1 of every sandbox. It starts commands, traces them and reports what they do.
 *
 * Processes
 *   launcher  The user's Python process, outside. It makes every decision.
 *   keeper    Native back end only: outside, it clones the runner and waits for it.
 *   runner    PID 1. It may hold privileges until it is sealed, and has none over the host afterwards
 *             (see users.c). It is not dumpable, so commands cannot reach its memory or descriptors.
 *             When it exits, the kernel kills everything else.
 *   commands  The runner's children: under the seccomp filter, traced, and of the same user unless the
 *             sandbox has users of its own. They inherit only their three standard streams.
 *
 * Pipes
 *   channel   One Unix stream socket to the launcher. sandbox/runtime/protocol.py is its other end,
 *             and describes each message. When it closes, the runner kills everything, closes the
 *             log and exits.
 *   log       A file outside the root, which the launcher hands over. Events go straight into it.
 */
#pragma once

#include <limits.h>
#include <linux/filter.h>
#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <time.h>

#define EXIT_FAULT 125
#define TICK_MS 50 /* the longest that an event or a deadline waits for us */
#define MAX_PORTS 64
#define MAX_FDS 3
#define MAX_GROUPS 256
#define MAX_REQUEST_BYTES (16u << 20)
#define MAX_CALLS 1024
#define TRACEE_BUCKETS 1024
#define RESOLVED_MAX (3 * PATH_MAX)

/* Not every C library declares these. */
#define NR_OPENAT2 437
#define RESOLVE_NO_MAGICLINKS 0x02
#define RESOLVE_NO_SYMLINKS 0x04
#define RESOLVE_IN_ROOT 0x10

enum message {
    /* From the launcher. Each gets a REPLY with the same id. */
    STAGE = 1, MOUNT, ENTER, SEAL, PROBE, OPEN, LISTEN, SPAWN, SIGNAL, NOTE, STOP, BEGIN, PING, PLACE, SOCKET,
    RELAY, RELEASE,
    /* From the runner. */
    REPLY = 64, EXITED, HALTED, HELD,
};

enum halt_cause { OUT_OF_TIME, TOO_MANY_PROCESSES, TOO_MANY_EVENTS, DISK_FULL };

struct header {
    uint16_t type, fd_count;
    uint32_t id, length;
};

/* A request is read like a stream. Reading past its end is fatal. */
struct request {
    struct header header;
    int fds[MAX_FDS];
    char *payload;
    size_t position;
};

enum action {
    UNKNOWN, REFUSE, SET_USER, SET_CPUS,
    TEST_STAT, TEST_STATX, TEST_ACCESS, TEST_LINK, TEST, WRITE, DELETE, RENAME, LINK, SYMLINK, OPEN_FLAGS, OPEN_HOW,
    RUN, REDIRECT, COUNT_MEMORY, COUNT_CPUS, CONNECT, BIND, SEND, SEND_MESSAGE,
};

/* What to do when a system call stops. It comes from seccomp/rules.toml. */
struct rule {
    uint16_t number;
    uint8_t action, no_follow, error; /* a refusal's errno, or one that a recorded call is spared */
    int8_t dirfd, path, to_dirfd, to, flags, data; /* argument positions, or -1 */
    char name[25];
};

struct text {
    char *bytes;
    size_t length, capacity;
};

/* How a path is to be followed. */
struct lookup {
    int dirfd;
    bool follow;        /* a final link too */
    bool in_root;       /* `dirfd` stands for the root, as with RESOLVE_IN_ROOT */
    bool stops_in_proc; /* a final link in /proc is not followed */
    bool as_written;    /* no name is taken for a link, and a path that enters /proc has no answer */
};

/* A system call that has been entered and has not yet returned. */
struct call {
    const struct rule *rule; /* NULL when there is none */
    const char *kind; /* "" if it has no event but those in `more` */
    struct text fields; /* its event so far */
    struct text more;   /* the events that follow it: see call_add_event */
    uint64_t entered_at; /* the latest event's number */
    bool unreadable, has_no_path;
    bool is_about_file; /* and about nothing else: it is no run, and opens nothing in /proc */
    bool readable; /* it opens a file for reading as well as writing */
    bool has_unsure_mode, has_unsure_route; /* an open's flags do not settle what it opens for, or where it looks */
    /* A path that is still to be resolved. A look-up changes nothing, so that is done while the call
     * runs. An open waits until it returns, when the kernel can say what was opened. */
    enum { RESOLVED, WHILE_IT_RUNS, ON_RETURN } when;
    struct lookup lookup;
    struct text path; /* of a run: the program that is foreseen */
    uint64_t address; /* of a count: where the kernel writes it */
    struct { int fd, port; char host[48]; } peer; /* of a connection */
    bool is_held, is_relayed;
};

struct tracee {
    struct tracee *next;
    pid_t tid, pid;
    uint32_t command; /* the id of the SPAWN that it descends from */
    ino_t dns_socket; /* the socket that it last aimed at a name server, or 0 */
    bool leads, doomed;
    bool reads_status; /* it has opened a file in /proc that names a thread's CPUs, and may read it again */
    enum { UNEXAMINED, AS_OURS, OTHER } standing; /* see user_is_as_ours */
    struct call call;
};

/* What one SPAWN started, until the launcher has been told of its end. */
struct command {
    struct command *next;
    uint32_t id;
    int outputs[2]; /* its stdout and stderr, to see whether they are full */
    int64_t deadline_us, kill_at_us; /* by the sandbox's clock, and by the real one; 0 for none */
    bool suspended, ended;
    bool is_harness; /* until it ends, its processes' events are marked as not the agent's */
    int32_t code;
};

struct account {
    uid_t uid;
    gid_t gid, groups[MAX_GROUPS];
    uint32_t group_count;
};

struct clock {
    bool runs; /* from the first PING */
    int64_t heard_us, settled_us, excused_us;
    uint16_t ports[MAX_PORTS];
    size_t port_count;
};

struct pairing {
    bool is_allowed;
    cpu_set_t cpus; /* every thread's, but for the pair */
    pid_t tid;      /* the latest thread to stop */
    int stops;      /* how many times in a row it has */
    int64_t since_us; /* 0 unless it is paired with us */
};

struct runner {
    int channel, log; /* the log is -1 until BEGIN */
    bool sealed, has_killed, halted, relays, takes_shortcuts;
    struct pairing pairing;
    struct account user; /* the agent, and the runner too */
    uint32_t root_capabilities; /* 0 unless the sandbox has users of its own */
    bool has_one_id, sets_groups;
    struct clock clock;
    struct command *commands;
    int64_t deadline_us, kill_at_us; /* as for a command */
    int64_t events_left, log_bytes, reserved_bytes;
    size_t line_start;
    struct timespec started;
    struct text events; /* whole lines, not yet written */
    int64_t waiting_since_us, now_us;
    uint64_t seq;
    uint32_t turn, tracee_count, max_tracees;
    uint32_t cpus; /* how many we may count on; 0 where CPU time is limited */
    uint32_t most_cpus; /* how many commands are told of; 0 for all */
    int64_t memory_bytes;
    bool has_spare_cpu;
    int64_t looked_at_us;
    struct sock_fprog filter;
    struct rule rules[MAX_CALLS];
    struct tracee *tracees[TRACEE_BUCKETS];
};

/* text.c */
_Noreturn void die(const char *what);
void *allocate(size_t size);
void text_add(struct text *text, const void *bytes, size_t length);
void text_add_quoted(struct text *text, const char *string);
void text_add_key(struct text *text, const char *key);
void field_string(struct text *text, const char *key, const char *value);
void field_flag(struct text *text, const char *key);
void field_number(struct text *text, const char *key, int64_t value);

/* events.c */
int64_t elapsed_us(const struct runner *runner);
struct text *event_begin(struct runner *runner, const char *kind, pid_t pid);
void event_end(struct runner *runner);
void events_flush(struct runner *runner);
void events_close(struct runner *runner);

/* clock.c */
void clock_start(struct runner *runner);
void clock_hear(struct runner *runner);
int64_t clock_read(struct runner *runner);

/* commands.c */
void halt(struct runner *runner, enum halt_cause cause);
void command_add(struct runner *runner, uint32_t id, const int *stdio, int64_t timeout_us, bool is_harness);
bool command_of_harness_has(struct runner *runner, pid_t pid);
struct command *command_find(struct runner *runner, uint32_t id);
void command_ended(struct runner *runner, uint32_t id, int32_t code);
void commands_tend(struct runner *runner);

/* channel.c */
int channel_connect(const char *path);
void channel_send(int channel, enum message type, uint32_t id, const void *payload, size_t length, int fd);
bool channel_receive(int channel, struct request *request);
void request_free(struct request *request);
bool request_has_more(const struct request *request);
void *take_bytes(struct request *request, size_t length);
_Noreturn void malformed(void);
uint32_t take_number(struct request *request);
int64_t take_amount(struct request *request);
char *take_string(struct request *request);

/* The functions that serve a request return a negative errno on failure. */

/* confine.c */
void clone_namespaces(int channel, bool with_user);
int confine_stage(struct runner *runner, struct request *request);
int confine_mount(struct request *request);
int confine_enter(const struct runner *runner, struct request *request);
int confine_seal(struct runner *runner, struct request *request);

/* users.c: user_set_ids, user_drop_privileges and user_become return -1 and set errno */
struct account take_account(struct request *request);
int write_setting(const char *path, const char *text);
int user_set_ids(const struct runner *runner, const struct account *user);
int user_drop_privileges(const struct runner *runner);
void user_act_as_agent(const struct runner *runner, bool as_agent);
int user_become(const struct runner *runner, const struct account *user);
int user_finish(const struct runner *runner, const struct account *user, pid_t pid);
bool user_is_as_ours(const struct runner *runner, struct tracee *tracee);

/* files.c */
int files_place(struct request *request, int *fd);

/* requests.c */
void request_serve(struct runner *runner, struct request *request);

/* spawn.c */
int spawn_command(struct runner *runner, struct request *request);

/* tracees.c */
struct tracee *tracee_find(struct runner *runner, pid_t tid);
struct tracee *tracee_add(struct runner *runner, pid_t tid, pid_t pid, pid_t parent, uint32_t command);
bool read_status(pid_t tid, char *status, size_t size);
void tracee_forked(struct runner *runner, const struct tracee *parent, pid_t tid);
struct tracee *tracee_stopped(struct runner *runner, pid_t tid);
void tracee_remove(struct runner *runner, struct tracee *tracee);
int tracees_signal(struct runner *runner, uint32_t command, int signal);

/* tracer.c */
int tracer_seize(pid_t pid);
void tracer_resume(struct tracee *tracee, bool stays_stopped, long signal);
bool tracer_step(struct runner *runner, int wait_flags);
void tracer_kill_all(struct runner *runner);

/* spin_wait.c */
bool spin_wait(struct runner *runner);

/* pairing.c */
void pairing_allow(struct runner *runner);
void pairing_end(struct runner *runner);
void pairing_free_child(struct runner *runner, pid_t tid);
void pairing_count(struct runner *runner, struct tracee *tracee);
bool pairing_wait(struct runner *runner);

/* lookups.c */
bool lookup_answer(struct runner *runner, struct tracee *tracee, const uint64_t *args, int *result);

/* calls.c */
void call_enter(struct runner *runner, struct tracee *tracee);
struct text *call_add_event(struct call *call, const char *kind, uint32_t message);
void call_meanwhile(struct tracee *tracee);
void call_return(struct runner *runner, struct tracee *tracee);
void call_finish(struct runner *runner, struct tracee *tracee, int64_t result);

/* relay.c */
bool relay_hold(struct runner *runner, struct tracee *tracee);
int relay_release(struct runner *runner, struct request *request);

/* shares.c */
void shares_amend(const struct runner *runner, const struct tracee *tracee, int64_t result);

/* memory.c */
bool write_memory(pid_t tid, uint64_t address, const void *buffer, size_t length);
bool read_memory(pid_t tid, uint64_t address, void *buffer, size_t length);
bool read_string(pid_t tid, uint64_t address, char *buffer, size_t size);
bool read_arguments(pid_t tid, uint64_t address, struct text *fields);

/* paths.c */
bool path_of_fd(pid_t tid, int fd, char resolved[RESOLVED_MAX]);
int path_open_fd(pid_t tid, int fd);
struct stat stat_of_fd(pid_t tid, int fd);
mode_t mode_of_fd(pid_t tid, int fd);
bool path_of_program(pid_t pid, char resolved[RESOLVED_MAX]);
bool path_resolve(const struct tracee *tracee, struct lookup lookup, const char *path, char resolved[RESOLVED_MAX]);

/* scripts.c */
void scripts_describe(struct tracee *tracee, const char *program, uint64_t argv);

/* interpreters.c */
void interpreters_describe(struct tracee *tracee, struct lookup lookup, const char *path, char resolved[RESOLVED_MAX]);
void interpreters_confirm(struct call *call, pid_t pid);

/* network.c */
const char *network_describe(struct tracee *tracee, const struct rule *rule, const uint64_t *args);
