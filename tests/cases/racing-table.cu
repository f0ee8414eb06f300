// Kind: an upload races with a launch that indexes the table, in builds that hide the read. With -DENTRIES=17000
// `cbank nvcc` spills the table, and with -arch=native there is no PTX. The argument `fixed` orders the two.
// Right behaviour:
//  - watch: racing-upload in each build, and no warning once it is fixed. Built for another GPU, failed-upload.
// Expected on a GPU: "WRONG", or "ok" once it is fixed.
#include <cstdio>
#ifndef ENTRIES
#define ENTRIES 32
#endif
__constant__ float level = 1, steps[ENTRIES];
__global__ void pause() { for (int i = 0; i < 50; i++) __nanosleep(1000000); }
__global__ void climb(float *out) { *out = level * steps[threadIdx.x]; }

int main(int argc, char **) {
  float *out, *values;
  cudaStream_t first, second;
  cudaFuncAttributes loaded;
  cudaMallocHost(&out, 4), cudaMallocHost(&values, 256), cudaStreamCreate(&first), cudaStreamCreate(&second);
  cudaFuncGetAttributes(&loaded, climb), cudaFuncGetAttributes(&loaded, pause);
  for (int i = 0; i < 64; i++) values[i] = 1 + i / 32;
  cudaMemcpyToSymbol(steps, values, 128);
  pause<<<1, 1, 0, first>>>(), climb<<<1, 1, 0, first>>>(out);
  cudaMemcpyToSymbolAsync(steps, values + 32, 128, 0, cudaMemcpyHostToDevice, argc > 1 ? first : second);
  cudaDeviceSynchronize();
  puts(*out == 1 ? "ok" : "WRONG");
}
