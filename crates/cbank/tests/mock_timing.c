// Plays CUPTI's activity API and a program that launches the example's kernel, so that `cbank tune` runs with no GPU.
// It is one shared library, `main` included. The kernel's time depends on where `substitute.ptx` reads its table.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mock_calls.h"

// The fields of CUpti_ActivityKernel that the recorder reads.
static struct {
  word kind, unused, start, end, ids[2];
  uint32_t stream, grid[3], block[3], static_shared, dynamic_shared, local;
  word more[2];
  const char *name;
  word later[3], launch_type, graph[4];
  uint32_t cluster[3];
} launch = {.kind = 10, .start = 1, .grid = {64, 1, 1}, .block = {256, 1, 1}};

static void (*lend)(void **, size_t *, size_t *);
static void (*drain)(word, unsigned, void *, size_t, size_t);

int cuptiActivityRegisterCallbacks(void *first, void *second) {
  lend = first;
  drain = second;
  return 0;
}

int cuptiGetVersion(unsigned *version) {
  *version = 24;
  return 0;
}

int cuptiActivityEnable(void) { return 0; }
int cuptiActivityGetNumDroppedRecords(void) { return 0; }

int cuptiActivityGetNextRecord(void *buffer, size_t used, void **record) {
  if (!buffer || !used || *record) return 1;
  *record = &launch;
  return 0;
}

int cuptiActivityFlushAll(void) {
  void *buffer;
  size_t size, most_records;
  lend(&buffer, &size, &most_records);
  drain(0, 0, buffer, size, sizeof launch);
  return 0;
}

// Launches the kernel with 7 as its int, and copies back a result that is there only once it has waited.
static void make_calls(const char *kernel, word result) {
  const word module = 5, function = 6, pointer = 0x7f0000000000, seven = 7, parameters[] = {(word)&pointer, (word)&seven};
  static word pinned;
  const word *allocated = &pinned;
  CALL(cuModuleLoadData, (word)&module, (word) "");
  CALL(cuModuleGetFunction, (word)&function, module, (word)kernel);
  CALL(cuLaunchKernel, function, 64 | 1ul << 32, 1 | 256ul << 32, 1 | 1ul << 32, 0, STREAM, (word)parameters, 0);
  CALL(cuMemHostAlloc, (word)&allocated, 8, 0);
  pinned_address = (word)&pinned;
  CALL(cuMemcpyDtoHAsync_v2, (word)&pinned, TABLE, 8, STREAM);
  pinned = result;
  CALL(cuStreamSynchronize, STREAM);
  pinned = 0;
  // Nobody waits for this one, and its memory is gone by the next wait.
  allocated = (const word *)UNMAPPED;
  pinned_address = UNMAPPED;
  CALL(cuMemHostAlloc, (word)&allocated, 8, 0);
  CALL(cuMemcpyDtoHAsync_v2, UNMAPPED, TABLE, 8, STREAM);
  CALL(cuMemFreeHost, UNMAPPED);
  CALL(cuStreamSynchronize, STREAM);
}

// The arguments are the kernel's name in the PTX, and how it is launched.
int main(int count, char **words) {
  int (*initialize)(void) = dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection");
  initialize();
  const int is_staged = system("grep -q ld.shared substitute.ptx") == 0;
  const int is_moved = system("grep -q __cbank_rewritten substitute.ptx") == 0;
  launch.name = words[1];
  launch.end = launch.start + (is_staged ? 1000 : is_moved ? 3000 : 9000);
  const char *scene = words[count - 1];
  if (strcmp(scene, "dynamic-shared") == 0) launch.dynamic_shared = 1024;
  if (strcmp(scene, "cooperative") == 0) launch.launch_type = 1;
  if (strcmp(scene, "occupancy") == 0 && is_staged) launch.grid[0] = 48;
  if (strcmp(scene, "clusters") == 0) launch.cluster[0] = is_staged ? 2 : 4, launch.cluster[1] = launch.cluster[2] = 1;
  if (strcmp(scene, "slower") == 0 && is_moved) launch.end = launch.start + 10000;
  make_calls(words[1], strcmp(scene, "timer") == 0 ? getpid() : strcmp(scene, "wrong") == 0 && is_moved);
  return 0;
}
