// Preloaded into iree-benchmark-module. At each tick of CPU time it notes where a thread is.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

static int file;

// IREE loads code by itself, to no known address. The bytes there tell which code it is.
static void record(int signal, siginfo_t *info, void *context) {
  const int saved = errno;
  const uint64_t address = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  const uint64_t *code = (const uint64_t *)(address & ~15ul);
  const uint64_t sample[] = {address, code[0], code[1]};
  write(file, sample, sizeof sample);
  errno = saved;
}

__attribute__((constructor)) static void start(void) {
  // A launcher script's timer would outlive its exec, and kill the tool.
  if (!strstr(program_invocation_short_name, "iree-")) return;
  file = open(getenv("UKBENCH_SAMPLES"), O_WRONLY | O_APPEND | O_CLOEXEC);
  sigaction(SIGPROF, &(struct sigaction){.sa_sigaction = record, .sa_flags = SA_SIGINFO | SA_RESTART}, 0);
  setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
}
