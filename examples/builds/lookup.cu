#include <cstdio>

extern __constant__ unsigned table[256];
cudaError_t upload_table(const unsigned *entries);

__global__ void lookup(unsigned *words) { words[threadIdx.x] = table[words[threadIdx.x] & 255]; }

// Runs the kernel, and returns 0 if every result is right.
extern "C" int try_lookup() {
  unsigned entries[256], words[256], *on_gpu;
  for (unsigned i = 0; i < 256; i++) entries[i] = i * i, words[i] = i * 77;
  bool failed = upload_table(entries) || cudaMalloc(&on_gpu, sizeof words) ||
                cudaMemcpy(on_gpu, words, sizeof words, cudaMemcpyHostToDevice);
  if (!failed) {
    lookup<<<1, 256>>>(on_gpu);
    failed = cudaMemcpy(words, on_gpu, sizeof words, cudaMemcpyDeviceToHost) || cudaFree(on_gpu);
  }
  for (unsigned i = 0; i < 256; i++) failed |= words[i] != entries[i * 77 & 255];
  std::printf("%s (%s)\n", failed ? "FAILED" : "PASSED", cudaGetErrorString(cudaGetLastError()));
  return failed;
}
