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

typedef uint64_t word;
enum { CONTEXT = 7, STREAM = 8, CAPTURED_STREAM = 9, TABLE = 0x10000, UNMAPPED = 0x100, DRIVER_DOMAIN = 1 };

static const char *const FUNCTIONS[] = {
    "cuModuleLoadData",  "cuModuleUnload",  "cuModuleGetGlobal_v2", "cuStreamBeginCapture", "cuStreamSynchronize",
    "cuMemcpyHtoD_v2",   "cuMemcpyDtoD_v2", "cuMemcpyHtoDAsync_v2", "cuMemcpyPeer",         "cuMemcpy2D_v2",
    "cuStreamBatchMemOp"};
static void (*callback)(word, unsigned, unsigned, const word *);

int cuptiSubscribe(word *subscriber, void (*function)(word, unsigned, unsigned, const word *)) {
  *subscriber = 1;
  callback = function;
  return 0;
}

int cuptiGetCallbackName(unsigned domain, unsigned id, const char **name) {
  if (domain != DRIVER_DOMAIN || id >= sizeof FUNCTIONS / sizeof *FUNCTIONS) return 1;
  *name = FUNCTIONS[id];
  return 0;
}

int cuStreamIsCapturing(word stream, unsigned *status) {
  *status = stream == CAPTURED_STREAM;
  return 0;
}

// These leave their answers zero. For a pointer that means pageable, which the driver says of any unknown one.
#define SILENT(name) int name(void) { return 0; }
SILENT(cuptiEnableCallback) SILENT(cuptiGetDeviceId) SILENT(cuDeviceGetAttribute) SILENT(cuPointerGetAttributes)
SILENT(cuGraphGetNodes) SILENT(cuGraphGetEdges_v2) SILENT(cuKernelGetName) SILENT(cuFuncGetName)
SILENT(cuLibraryGetKernelCount) SILENT(cuModuleGetFunctionCount) SILENT(cuFuncGetModule) SILENT(cuGraphNodeGetType)
SILENT(cuGraphKernelNodeGetParams_v2) SILENT(cuGraphMemcpyNodeGetParams) SILENT(cuGraphMemsetNodeGetParams)
SILENT(cuGraphChildGraphNodeGetGraph) SILENT(cuGraphEventRecordNodeGetEvent) SILENT(cuGraphEventWaitNodeGetEvent)

// Reports a call's entry and its successful exit.
static void report(const char *name, const word *arguments) {
  unsigned id = 0;
  while (strcmp(FUNCTIONS[id], name) != 0) id++;
  const int success = 0;
  for (word site = 0; site < 2; site++) {
    const word data[] = {site, (word)name, (word)arguments, (word)&success, 0, CONTEXT};
    callback(0, DRIVER_DOMAIN, id, data);
  }
}
#define CALL(name, ...) report(#name, (const word[]){__VA_ARGS__})

static word module = 5;

static void look_up(const char *name) {
  const word address = TABLE, size = 8;
  CALL(cuModuleGetGlobal_v2, (word)&address, (word)&size, module, (word)name);
}

static void finish(void) {
  CALL(cuModuleUnload, module);
  puts("ok");
}

static void leave(int signal) { exit(signal == SIGSEGV ? 0 : 1); }

int main(int count, char **words) {
  alarm(60);  // A deadlock fails the test, and does not hang it.
  int (*initialize)(void) = dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection");
  initialize();
  atexit(finish);
  CALL(cuModuleLoadData, (word)&module, (word)".version 8.0\n.target sm_90\n.const .b8 table[8];");
  look_up("table");

  const char *scene = words[count - 1];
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
  }
  return 0;
}
