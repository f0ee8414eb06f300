// One of each way to reach constant data, with no header, so that every compiler takes it.
// Right behaviour: the reads that differ by lane move, and that of `keys` stays.
#ifdef __clang__
#include <__clang_cuda_builtin_vars.h>
#define __constant__ __attribute__((constant))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#endif

__constant__ unsigned char bytes[256];
__constant__ unsigned keys[16];
__constant__ float levels[8] = {0, 1, 2, 4, 8, 16, 32, 64};
struct alignas(8) Pair { int low, high; };
__constant__ Pair pairs[64];
struct Palette { unsigned colour[64]; };

__device__ __attribute__((noinline)) int width(unsigned index) {
  Pair pair = pairs[index & 63];
  return pair.high - pair.low;
}

extern "C" __global__ void substitute(unsigned *words, int round) {
  unsigned &word = words[blockIdx.x * blockDim.x + threadIdx.x];
  word = bytes[word & 255] ^ keys[round];
}

extern "C" __global__ void decode(const unsigned *codes, float *out, int count) {
  float sum = 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x) sum += levels[codes[i] & 7];
  out[threadIdx.x] = sum;
}

extern "C" __global__ void measure(unsigned *words) { words[threadIdx.x] = width(words[threadIdx.x]); }

extern "C" __global__ void paint(unsigned *words, Palette palette) {
  words[threadIdx.x] = palette.colour[words[threadIdx.x] & 63];
}
