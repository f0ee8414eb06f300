// Kind: a racing upload made through the driver API alone. Two modules are loaded from one image, and
// only the first is filled.
// Build: the program as usual, and its image from this file with -DIMAGE and -ptx, -cubin or -fatbin.
// Run: with the image's path, and `module`, `library` or `file` for the way to load it.
// Right behaviour:
//  - watch: racing-upload in the first module, and an unwritten-symbol warning in the second.
// Expected on a GPU: "ok", which says only that no call failed.
#ifdef IMAGE
__constant__ int level;
extern "C" __global__ void measure(int *out) { *out = level; }
#else
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <dlfcn.h>
#include <fstream>
#include <iterator>
#include <string>

// The driver is opened at run time, so that this builds on a machine with none.
void *driver = dlopen("libcuda.so.1", RTLD_NOW);
#define TEXT(name) #name
#define CALL(name, ...) \
  if (int status = ((decltype(&name))dlsym(driver, TEXT(name)))(__VA_ARGS__)) printf(#name ": %d\n", status), exit(2)

int main(int argc, char **argv) {
  if (argc != 3 || !driver) return puts("no gpu"), 2;
  CUcontext context;
  CUdeviceptr out, level;
  CUstream streams[2];
  CUfunction measure[2];
  CALL(cuInit, 0);
  CALL(cuDevicePrimaryCtxRetain, &context, 0);
  CALL(cuCtxSetCurrent, context);
  CALL(cuMemAlloc, &out, 4);
  for (int i : {1, 0}) {
    std::ifstream file(argv[1], std::ios::binary);
    std::string image(std::istreambuf_iterator<char>(file), {}), way = argv[2];
    if (way == "library") {
      CUlibrary library;
      CALL(cuLibraryLoadData, &library, image.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
      CALL(cuLibraryEnumerateKernels, (CUkernel *)&measure[i], 1, library);
      CALL(cuLibraryGetGlobal, &level, nullptr, library, "level");
    } else {
      CUmodule module;
      if (way == "file") {
        CALL(cuModuleLoad, &module, argv[1]);
        CALL(cuModuleEnumerateFunctions, &measure[i], 1, module);
        CALL(cuFuncLoad, measure[i]);
      } else {
        CALL(cuModuleLoadData, &module, image.c_str());
        CALL(cuModuleGetFunction, &measure[i], module, "measure");
      }
      CALL(cuModuleGetGlobal, &level, nullptr, module, "level");
    }
    CALL(cuStreamCreate, &streams[i], CU_STREAM_NON_BLOCKING);
  }
  void *arguments[] = {&out};
  CALL(cuMemsetD32Async, level, 7, 1, streams[0]);
  for (CUfunction function : measure) CALL(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, streams[1], arguments, nullptr);
  CALL(cuCtxSynchronize);
  puts("ok");
}
#endif
