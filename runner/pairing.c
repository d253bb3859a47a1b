/* Keeps us on one CPU with a thread that stops again and again. Waking another CPU is most of what a stop costs.
 *
 * So that programs see all their CPUs, the pair parts before any other thread runs on from a stop, and before this one
 * changes its user, asks about CPUs or reads /proc. Once a program has chosen its own, there are no more pairs.
 */
#include "runner.h"

#include <errno.h>
#include <signal.h>

#define STOPS_TO_PAIR 6
#define SILENCE_NS 3000000
#define LONGEST_US 25000 /* then the kernel may choose a better CPU */

/* A thread that has gone, or that was never ours to move, needs nothing. */
static void set_cpus(pid_t tid, const cpu_set_t *cpus) {
    if (sched_setaffinity(tid, sizeof *cpus, cpus) < 0 && errno != ESRCH && errno != EPERM && errno != EINVAL) die("sched_setaffinity");
}

void pairing_allow(struct runner *runner) {
    struct pairing *pairing = &runner->pairing;
    pairing->is_allowed = sched_getaffinity(0, sizeof pairing->cpus, &pairing->cpus) == 0 && CPU_COUNT(&pairing->cpus) > 1;
}

void pairing_end(struct runner *runner) {
    struct pairing *pairing = &runner->pairing;
    if (pairing->since_us) {
        set_cpus(pairing->tid, &pairing->cpus);
        set_cpus(0, &pairing->cpus);
    }
    pairing->since_us = pairing->stops = 0;
}

/* A new thread has its parent's CPUs, and so perhaps just the pair's. */
void pairing_free_child(struct runner *runner, pid_t tid) {
    if (runner->pairing.is_allowed) set_cpus(tid, &runner->pairing.cpus);
}

/* For each stop that is only about a file, before the thread runs on. */
void pairing_count(struct runner *runner, struct tracee *tracee) {
    struct pairing *pairing = &runner->pairing;
    if (pairing->tid != tracee->tid || (pairing->since_us && runner->now_us - pairing->since_us > LONGEST_US)) pairing_end(runner);
    pairing->tid = tracee->tid;
    if (!pairing->is_allowed || pairing->since_us || ++pairing->stops < STOPS_TO_PAIR) return;
    if (tracee->reads_status || !user_is_as_ours(runner, tracee)) return;
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    set_cpus(0, &here);
    set_cpus(tracee->tid, &here);
    pairing->since_us = elapsed_us(runner);
}

/* Sleeps, so that the other of the pair can run. Returns whether there may be a stop. Silence parts the pair. */
bool pairing_wait(struct runner *runner) {
    sigset_t children;
    if (sigemptyset(&children) < 0 || sigaddset(&children, SIGCHLD) < 0) die("sigaddset");
    if (sigtimedwait(&children, NULL, &(struct timespec){.tv_nsec = SILENCE_NS}) == SIGCHLD) return true;
    pairing_end(runner);
    return false;
}
