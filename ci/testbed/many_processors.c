/* Preloaded on the laptop, so that its programs see as many processors as a workstation has. */
#define _GNU_SOURCE
#include <sched.h>

#define PROCESSORS 48

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set) {
    CPU_ZERO_S(size, set);
    for (int processor = 0; processor < PROCESSORS; processor++) CPU_SET_S(processor, size, set);
    return 0;
}
