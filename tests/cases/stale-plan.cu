// A histogram whose bins, and so whose dynamic shared memory, come from the command line. `stale-plan.toml` is a plan
// that was tuned with 256 bins, and that asks for staging. With 8,192 bins (32 KB) no copy would fit beside them.
// Right behaviour: the plan still opens, and a default build with it keeps every launch that worked.
// Expected on a GPU: "ok" under every placement. The default is 8,192 bins.
#include <cstdio>
#include <cstdlib>
#include <vector>
__constant__ unsigned table[256];
__global__ void count(unsigned *out, int bins, int rounds) {
  extern __shared__ unsigned counts[];
  for (int i = threadIdx.x; i < bins; i += blockDim.x) counts[i] = 0;
  __syncthreads();
  unsigned h = blockIdx.x * blockDim.x + threadIdx.x;
  for (int r = 0; r < rounds; r++) h = table[h & 255] ^ h >> 8 ^ r;
  atomicAdd(&counts[h % bins], 1);
  __syncthreads();
  for (int i = threadIdx.x; i < bins; i += blockDim.x) atomicAdd(&out[i], counts[i]);
}
int main(int argc, char **argv) {
  const int bins = argc > 1 ? atoi(argv[1]) : 8192, blocks = 16, rounds = 1000;
  unsigned words[256], *out;
  for (unsigned i = 0; i < 256; i++) words[i] = (i + 1) * 2654435761u;
  if (cudaMalloc(&out, bins * 4) || cudaMemset(out, 0, bins * 4)) return puts("no gpu"), 2;
  cudaMemcpyToSymbol(table, words, sizeof words);
  count<<<blocks, 512, bins * 4>>>(out, bins, rounds);
  std::vector<unsigned> got(bins), expected(bins);
  cudaError_t error = cudaGetLastError();
  if (!error) error = cudaMemcpy(got.data(), out, bins * 4, cudaMemcpyDeviceToHost);
  for (unsigned thread = 0; thread < blocks * 512; thread++) {
    unsigned h = thread;
    for (int r = 0; r < rounds; r++) h = words[h & 255] ^ h >> 8 ^ r;
    expected[h % bins]++;
  }
  bool bad = error || got != expected;
  return printf(bad ? "WRONG: %s\n" : "ok\n", cudaGetErrorString(error)), bad;
}
