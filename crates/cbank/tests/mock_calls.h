// Plays the driver and CUPTI's callbacks, for the mocks that include it. They take the driver's soname.
#include <stdint.h>
#include <string.h>

typedef uint64_t word;
enum { CONTEXT = 7, STREAM = 8, CAPTURED_STREAM = 9, TABLE = 0x10000, UNMAPPED = 0x100, DRIVER_DOMAIN = 1 };

static const char *const FUNCTIONS[] = {
    "cuModuleLoadData",  "cuModuleUnload",  "cuModuleGetGlobal_v2", "cuStreamBeginCapture", "cuStreamSynchronize",
    "cuMemcpyHtoD_v2",   "cuMemcpyDtoD_v2", "cuMemcpyHtoDAsync_v2", "cuMemcpyPeer",         "cuMemcpy2D_v2",
    "cuStreamBatchMemOp", "cuModuleGetFunction", "cuLaunchKernel", "cuMemcpyDtoHAsync_v2",
    "cuMemHostAlloc", "cuMemFreeHost", "cuMemAllocAsync", "cuMemFree_v2", "cuLaunchKernelEx", "cuLaunchHostFunc_v2",
    "cuMemcpyWithAttributesAsync", "cuMemcpy3DWithAttributesAsync", "cuStreamBeginRecaptureToGraph",
    "cuMemcpyOfTomorrow"};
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

// Any other pointer's type stays zero. That means pageable, which the driver says of any unknown one.
static word pinned_address = 1;
int cuPointerGetAttributes(unsigned count, const unsigned *attributes, unsigned **answers, word address) {
  *answers[0] = count && attributes && address == pinned_address;
  return 0;
}

// These leave their answers zero.
#define SILENT(name) int name(void) { return 0; }
SILENT(cuptiEnableCallback) SILENT(cuptiGetDeviceId) SILENT(cuDeviceGetAttribute)
SILENT(cuGraphGetNodes) SILENT(cuGraphGetEdges_v2) SILENT(cuKernelGetName) SILENT(cuFuncGetName)
SILENT(cuLibraryGetKernelCount) SILENT(cuModuleGetFunctionCount) SILENT(cuFuncGetModule) SILENT(cuGraphNodeGetType)
SILENT(cuGraphKernelNodeGetParams_v2) SILENT(cuGraphMemcpyNodeGetParams) SILENT(cuGraphMemsetNodeGetParams)
SILENT(cuGraphChildGraphNodeGetGraph) SILENT(cuGraphEventRecordNodeGetEvent) SILENT(cuGraphEventWaitNodeGetEvent)
SILENT(cuKernelGetParamInfo)

// Every kernel takes a pointer and an int.
int cuFuncGetParamInfo(word function, size_t index, size_t *offset, size_t *size) {
  *offset = 8 * index;
  *size = index ? 4 : 8;
  return !function || index > 1;
}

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
