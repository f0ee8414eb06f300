// Eight sums share one __umulhi. If their other terms came from global memory, ptxas 13.0 would give every sum the
// first one's result.
// Right behaviour: the table stays where it is.
// Expected on a GPU: "ok" under every placement.
#include <cstdio>
constexpr int THREADS = 32, SUMS = 8, ENTRIES = THREADS * SUMS;
__constant__ unsigned offsets[ENTRIES];
__global__ void add_offsets(unsigned *out, const unsigned *factors) {
  unsigned high = __umulhi(factors[0], factors[1]);
#pragma unroll
  for (int i = 0; i < SUMS; i++) out[THREADS * i + threadIdx.x] = high + offsets[THREADS * i + threadIdx.x];
}
int main() {
  unsigned table[ENTRIES], *out;
  for (int i = 0; i < ENTRIES; i++) table[i] = 7919 * i;
  if (cudaMallocHost(&out, sizeof table + 2 * sizeof *out)) return puts("no gpu"), 2;
  unsigned *factors = out + ENTRIES;
  factors[0] = 3 << 20, factors[1] = 5 << 20;
  cudaMemcpyToSymbol(offsets, table, sizeof table);
  add_offsets<<<1, THREADS>>>(out, factors);
  cudaError_t error = cudaDeviceSynchronize();
  bool bad = error;
  for (int i = 0; i < ENTRIES; i++) bad |= out[i] != (15 << 8) + table[i];
  return printf(bad ? "WRONG: %s\n" : "ok\n", cudaGetErrorString(error)), bad;
}
