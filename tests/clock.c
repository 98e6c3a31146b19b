/* Preloaded into a node, this gives the test control of its monotonic clock, as a host has.
 *
 * The file in CLOCK_CONTROL holds three numbers: a true time, the time to show then, and the rate in thousandths. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <time.h>

enum { BILLION = 1000000000 };

static int (*true_clock)(clockid_t, struct timespec *);
static const volatile int64_t *control;

__attribute__((constructor)) static void start(void) {
    const char *path = getenv("CLOCK_CONTROL");
    true_clock = (int (*)(clockid_t, struct timespec *))dlsym(RTLD_NEXT, "clock_gettime");
    if (path != NULL && strcmp(program_invocation_short_name, "cloister-node") == 0) {
        control = mmap(NULL, 3 * sizeof *control, PROT_READ, MAP_SHARED, open(path, O_RDONLY), 0);
    }
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (true_clock == NULL) {
        start();
    }
    int result = true_clock(clock, time);
    if (control != NULL && clock == CLOCK_MONOTONIC) {
        int64_t shown = control[1] + (time->tv_sec * BILLION + time->tv_nsec - control[0]) * control[2] / 1000;
        *time = (struct timespec){shown / BILLION, shown % BILLION};
    }
    return result;
}
