// Plays the driver, CUPTI and a program that uses them, for the recorder's paths that must not harm a program.
// It is one shared library, `main` included. Each scene prints "ok" if it lives to its end.
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "mock_calls.h"

static word module = 5;

static void look_up(const char *name) {
  const word address = TABLE, size = 8;
  CALL(cuModuleGetGlobal_v2, (word)&address, (word)&size, module, (word)name);
}

static unsigned cupti_version = 130001;
int cuptiGetVersion(unsigned *version) { return *version = cupti_version, 0; }
int cuDriverGetVersion(unsigned *version) { return *version = 13000, 0; }

// Reports a `cudaMemcpyToSymbol` that the runtime refuses.
static void refuse(word symbol) {
  const int runtime_domain = 2, id = 39, invalid_symbol = 13;
  const word arguments[] = {symbol, UNMAPPED, 8, 0, 1};
  for (word site = 0; site < 2; site++) {
    const word data[] = {site, 0, (word)arguments, (word)&invalid_symbol, 0, CONTEXT};
    callback(0, runtime_domain, id, data);
  }
}

static void finish(void) {
  CALL(cuModuleUnload, module);
  puts("ok");
}

static void leave(int signal) { exit(signal == SIGSEGV ? 0 : 1); }

int main(int count, char **words) {
  alarm(60);  // A deadlock fails the test, and does not hang it.
  int (*initialize)(void) = dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection");
  const char *scene = words[count - 1];
  if (strcmp(scene, "old-cupti") == 0) cupti_version = 24;
  initialize();
  atexit(finish);
  CALL(cuModuleLoadData, (word)&module, (word)".version 8.0\n.target sm_90\n.const .b8 table[8];");
  look_up("table");

  if (strcmp(scene, "sources") == 0) {
    const word from_device = 2, row[16] = {0, 0, from_device, 0, UNMAPPED, 0, 8, 0, 0, 2, 0, TABLE, 0, 8, 8, 1};
    CALL(cuMemcpyHtoD_v2, TABLE, (word)"readable", 8);
    CALL(cuMemcpyDtoD_v2, TABLE, UNMAPPED, 8);
    CALL(cuMemcpyPeer, TABLE, CONTEXT, UNMAPPED, CONTEXT, 8);
    CALL(cuMemcpy2D_v2, (word)row);
    CALL(cuStreamBeginCapture, CAPTURED_STREAM);
    CALL(cuMemcpyHtoDAsync_v2, TABLE, UNMAPPED, 8, CAPTURED_STREAM);
  } else if (strcmp(scene, "file-limit") == 0) {
    setrlimit(RLIMIT_FSIZE, &(const struct rlimit){3 << 19, 3 << 19});
    for (int round = 0; round < 200000; round++) CALL(cuStreamSynchronize, STREAM);
  } else if (strcmp(scene, "exit-in-handler") == 0) {
    // The recorder reads the name while it holds a lock, so the signal comes at the worst moment.
    signal(SIGSEGV, leave);
    look_up((const char *)UNMAPPED);
    abort();
  } else if (strcmp(scene, "batch") == 0) {
    const word wait_32 = 1, write_64 = 5, operations[2][6] = {{wait_32, UNMAPPED}, {write_64, TABLE}};
    CALL(cuStreamBatchMemOp, STREAM, 2, (word)operations);
  } else if (strcmp(scene, "newest-calls") == 0) {
    const word in_stream_order = 1, pointer = 1;
    const word operation[14] = {pointer, (word)"in three", 0, 0, 0, pointer, TABLE, 0, 0, 0, 8, 1, 1, in_stream_order};
    CALL(cuMemcpyWithAttributesAsync, TABLE, (word)"a linear", 8, (word)&in_stream_order, STREAM);
    CALL(cuMemcpy3DWithAttributesAsync, (word)operation, 0, STREAM);
    CALL(cuLaunchHostFunc_v2, STREAM, UNMAPPED, UNMAPPED, 0);
    CALL(cuStreamBeginRecaptureToGraph, CAPTURED_STREAM);
    CALL(cuMemcpyWithAttributesAsync, TABLE, UNMAPPED, 8, (word)&in_stream_order, CAPTURED_STREAM);
    const word function = 6, priority = 8, completion_event = 12, attributes[2][9] = {{priority, 1}, {completion_event, 77}};
    const word config[] = {0, 0, 0, 0, STREAM, (word)attributes, 2};
    CALL(cuLaunchKernelEx, (word)config, function, 0, 0);
  } else if (strcmp(scene, "unknown-call") == 0) {
    CALL(cuMemcpyOfTomorrow, UNMAPPED);
  } else if (strcmp(scene, "free") == 0) {
    const word pooled = 0x20000, plain = 0x30000;
    CALL(cuMemAllocAsync, (word)&pooled, 8, STREAM);
    CALL(cuMemFree_v2, pooled);
    CALL(cuMemFree_v2, plain);
  } else if (strcmp(scene, "pinned") == 0) {
    // The first word is refilled by the host, and the second by a copy from the device.
    static word buffer[2];
    const word *allocated = buffer;
    CALL(cuMemHostAlloc, (word)&allocated, sizeof buffer, 0);
    CALL(cuMemcpyDtoHAsync_v2, (word)&buffer[1], TABLE, 8, STREAM);
    for (int at = 0; at < 2; at++) CALL(cuMemcpyHtoDAsync_v2, TABLE, (word)&buffer[at], 8, STREAM);
    buffer[0] = buffer[1] = 1;
    CALL(cuStreamSynchronize, STREAM);
  } else if (strcmp(scene, "wild-symbols") == 0) {
    const word wild = UNMAPPED;
    refuse(0), refuse(UNMAPPED), refuse((word)&wild), refuse((word)"table");
  }
  return 0;
}
