/* Preloaded into a process, this kills it just before its Nth sync or change to a folder, where N is
   KILL_AT_STEP. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>

#define STEP(name, parameters, arguments)                                                          \
    int name parameters {                                                                          \
        if (++steps == atoi(getenv("KILL_AT_STEP"))) raise(SIGKILL);                               \
        return ((int(*) parameters)dlsym(RTLD_NEXT, #name))arguments;                              \
    }

static int steps;

STEP(fsync, (int file), (file))
STEP(rename, (const char *from, const char *to), (from, to))
STEP(unlink, (const char *path), (path))
STEP(unlinkat, (int folder, const char *path, int flags), (folder, path, flags))
