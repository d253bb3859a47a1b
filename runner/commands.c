/* The commands that are running, and their deadlines: SIGTERM first, and SIGKILL for what is left after the grace. */
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define GRACE_US 2000000

static void send_signal(pid_t pid, int signal) {
    if (kill(pid, signal) < 0 && errno != ESRCH) die("kill");
}

/* Kills every command. The log stays open until the launcher says STOP, or goes. */
void halt(struct runner *runner, enum halt_cause cause) {
    if (!runner->halted) channel_send(runner->channel, HALTED, 0, &(uint32_t){cause}, sizeof(uint32_t), -1);
    runner->halted = true;
    send_signal(-1, SIGKILL);
}

void command_add(struct runner *runner, uint32_t id, const int *stdio, int64_t timeout_us, bool is_harness) {
    struct command *command = allocate(sizeof *command);
    *command = (struct command){.next = runner->commands, .id = id, .is_harness = is_harness};
    command->deadline_us = timeout_us > 0 ? clock_read(runner) + timeout_us : 0;
    for (int i = 0; i < 2; i++)
        if ((command->outputs[i] = fcntl(stdio[i + 1], F_DUPFD_CLOEXEC, 3)) < 0) die("keep a command's output");
    runner->commands = command;
}

struct command *command_find(struct runner *runner, uint32_t id) {
    struct command *command = runner->commands;
    while (command && command->id != id) command = command->next;
    return command;
}

/* What the harness leaves running may go on to serve the agent, so from then on it counts as the agent's. */
bool command_of_harness_has(struct runner *runner, pid_t pid) {
    struct tracee *tracee = tracee_find(runner, pid);
    struct command *command = tracee ? command_find(runner, tracee->command) : NULL;
    return command && command->is_harness && !command->ended;
}

/* Its first process has gone. `commands_tend` tells the launcher. */
void command_ended(struct runner *runner, uint32_t id, int32_t code) {
    struct command *command = command_find(runner, id);
    if (!command) return;
    command->ended = true;
    command->code = code;
}

/* Signals each process that descends from a command, and returns whether there is one. Signal 0 only looks. */
static bool signal_descendants(struct runner *runner, uint32_t id, int signal) {
    bool found = false;
    for (size_t bucket = 0; bucket < TRACEE_BUCKETS; bucket++) {
        for (struct tracee *tracee = runner->tracees[bucket]; tracee; tracee = tracee->next) {
            if (tracee->command != id || tracee->tid != tracee->pid) continue;
            if (signal) send_signal(tracee->pid, signal);
            found = true;
        }
    }
    return found;
}

/* Returns whether it is over. One that timed out is over only when its descendants have had their grace too. */
static bool tend(struct runner *runner, struct command *command, int64_t now_us) {
    if (!command->kill_at_us && !command->ended && command->deadline_us && now_us >= command->deadline_us) {
        command->kill_at_us = elapsed_us(runner) + GRACE_US;
        signal_descendants(runner, command->id, SIGTERM);
    }
    if (!command->kill_at_us) return command->ended;
    if (elapsed_us(runner) >= command->kill_at_us && tracees_signal(runner, command->id, SIGKILL) < 0) die("kill");
    return command->ended && !signal_descendants(runner, command->id, 0);
}

/* Returns whether the sandbox's own time has run out, and its processes are still in their grace. */
static bool tend_sandbox(struct runner *runner, int64_t now_us) {
    if (runner->halted || !runner->deadline_us || (!runner->kill_at_us && now_us < runner->deadline_us)) return false;
    if (!runner->kill_at_us) {
        runner->kill_at_us = elapsed_us(runner) + GRACE_US;
        send_signal(-1, SIGTERM);
    }
    if (!runner->tracee_count || elapsed_us(runner) >= runner->kill_at_us) halt(runner, OUT_OF_TIME);
    return !runner->halted;
}

static void report(struct runner *runner, struct command *command) {
    /* However it took the SIGTERM, a command that ran out of time must not look like a success. */
    int32_t ending[] = {command->kill_at_us || runner->kill_at_us ? -SIGKILL : command->code, command->kill_at_us != 0};
    if (close(command->outputs[0]) < 0 || close(command->outputs[1]) < 0) die("close");
    events_flush(runner);
    channel_send(runner->channel, EXITED, command->id, ending, sizeof ending, -1);
    runner->clock.settled_us = elapsed_us(runner);
    free(command);
}

void commands_tend(struct runner *runner) {
    int64_t now_us = clock_read(runner);
    if (tend_sandbox(runner, now_us)) return;
    for (struct command **slot = &runner->commands, *command; (command = *slot);) {
        if (tend(runner, command, now_us)) {
            *slot = command->next;
            report(runner, command);
        } else {
            slot = &command->next;
        }
    }
}
