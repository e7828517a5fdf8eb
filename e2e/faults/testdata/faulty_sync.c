// Preloaded into a member. Files in the directory $FAULTY_SYNC control its syncs:
//   stall      every sync waits while this exists
//   fail.EXT   the next sync of a file named *.EXT fails, and removes this
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int faulty_sync(long call, int fd) {
  const char *controls = getenv("FAULTY_SYNC");
  char control[PATH_MAX], link[64], path[PATH_MAX] = {0};

  snprintf(control, sizeof control, "%s/stall", controls);
  while (access(control, F_OK) == 0) usleep(10000);

  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  const char *extension = readlink(link, path, sizeof path - 1) > 0 ? strrchr(path, '.') : NULL;
  if (extension) {
    snprintf(control, sizeof control, "%s/fail%s", controls, extension);
    if (unlink(control) == 0) {
      errno = EIO;
      return -1;
    }
  }
  return syscall(call, fd);
}

int fsync(int fd) { return faulty_sync(SYS_fsync, fd); }
int fdatasync(int fd) { return faulty_sync(SYS_fdatasync, fd); }
