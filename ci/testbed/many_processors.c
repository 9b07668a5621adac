/* Preloaded on the laptop, so that its programs see as many processors as a workstation has.
   A test can name another number in TEST_PROCESSORS. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdlib.h>

#define PROCESSORS 48

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set) {
    const char *named = getenv("TEST_PROCESSORS");
    int count = named ? atoi(named) : PROCESSORS;
    CPU_ZERO_S(size, set);
    for (int processor = 0; processor < count; processor++) CPU_SET_S(processor, size, set);
    return 0;
}
