// Preloaded, this moves a process's wall clock by OFFSET seconds. It calls the
// kernel directly: libfaketime's dlsym deadlocks in Redis's allocator.
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
	int status = syscall(SYS_clock_gettime, clock, now);
	if (clock == CLOCK_REALTIME)
		now->tv_sec += OFFSET;
	return status;
}

int gettimeofday(struct timeval *now, void *zone) {
	int status = syscall(SYS_gettimeofday, now, zone);
	now->tv_sec += OFFSET;
	return status;
}

time_t time(time_t *out) {
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	if (out)
		*out = now.tv_sec;
	return now.tv_sec;
}
