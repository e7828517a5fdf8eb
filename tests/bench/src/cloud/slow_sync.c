// Becomes the program $SLOW_SYNC_PROGRAM, whose every fsync and fdatasync first waits for
// $SLOW_SYNC_MICROSECONDS.
//
// A seccomp filter hands those two calls to a child, which lets each go on once it is due.
// LD_PRELOAD would miss Go's calls. strace, even with --seccomp-bpf, stops a thread at every
// system call until that thread's first sync, which slows the network threads for good.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { MOST_WAITING = 1024, NANOSECONDS = 1000000000 };

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (int64_t)time.tv_sec * NANOSECONDS + time.tv_nsec;
}

// Returns the descriptor on which the syncs of this process and its descendants arrive.
static int intercept_syncs(void) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fsync, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fdatasync, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
  };
  struct sock_fprog filter = {.len = sizeof steps / sizeof *steps, .filter = steps};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0) err(1, "no_new_privs");
  int syncs =
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
  if (syncs < 0) err(1, "slow syncs need the seccomp notifications of Linux 5.5");
  return syncs;
}

// ENOENT means that a signal has interrupted the call, which then arrives anew.
static int exchange(int syncs, unsigned long request, void *message) {
  int failed = ioctl(syncs, request, message) < 0;
  if (failed && errno != ENOENT) err(1, "a seccomp notification");
  return !failed;
}

// Syncs wait side by side, as they would on a network disk.
static _Noreturn void delay_syncs(int syncs, int64_t delay) {
  struct {
    uint64_t id;
    int64_t due;
  } waiting[MOST_WAITING];
  uint64_t arrived = 0, released = 0;
  for (;;) {
    int is_idle = released == arrived;
    int64_t left = is_idle ? 0 : waiting[released % MOST_WAITING].due - now();
    if (!is_idle && left <= 0) {
      struct seccomp_notif_resp go_on = {.id = waiting[released++ % MOST_WAITING].id,
                                         .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
      exchange(syncs, SECCOMP_IOCTL_NOTIF_SEND, &go_on);
      continue;
    }
    struct timespec timeout = {left / NANOSECONDS, left % NANOSECONDS};
    struct pollfd ready = {.fd = syncs, .events = arrived - released < MOST_WAITING ? POLLIN : 0};
    struct seccomp_notif call = {0};
    if (ppoll(&ready, 1, is_idle ? NULL : &timeout, NULL) > 0 &&
        exchange(syncs, SECCOMP_IOCTL_NOTIF_RECV, &call)) {
      waiting[arrived % MOST_WAITING].id = call.id;
      waiting[arrived++ % MOST_WAITING].due = now() + delay;
    }
  }
}

int main(int argc, char **argv) {
  char *program = getenv("SLOW_SYNC_PROGRAM"), *microseconds = getenv("SLOW_SYNC_MICROSECONDS");
  if (!argc || !program || !microseconds) errx(1, "set SLOW_SYNC_PROGRAM and _MICROSECONDS");
  int syncs = intercept_syncs();
  pid_t member = getpid(), child = fork();
  if (child < 0) err(1, "fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != member) return 1;
    prctl(PR_SET_TIMERSLACK, 1);
    delay_syncs(syncs, atoll(microseconds) * 1000);
  }
  argv[0] = program;
  execv(program, argv);
  err(1, "%s", program);
}
