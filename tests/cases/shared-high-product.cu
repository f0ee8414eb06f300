// Eight sums share one __umulhi. If their other terms came from global memory, ptxas 13.0 would give one sum
// another's result.
// Right behaviour: the table stays where it is.
// Expected on a GPU: "ok" under every placement.
#include <cstdio>
constexpr int THREADS = 32, SUMS = 8, OUTPUTS = THREADS * SUMS, ROW = 64, ENTRIES = ROW * SUMS;
__constant__ unsigned offsets[ENTRIES];
__global__ void add_offsets(unsigned *out, const unsigned *in) {
  unsigned high = __umulhi(in[THREADS], in[THREADS + 1]), column = in[threadIdx.x];
#pragma unroll
  for (int i = 0; i < SUMS; i++) out[THREADS * i + threadIdx.x] = high + offsets[(column & 63) + ROW * i];
}
int main() {
  unsigned table[ENTRIES], *out;
  for (int i = 0; i < ENTRIES; i++) table[i] = 7919 * i;
  if (cudaMallocHost(&out, (OUTPUTS + THREADS + 2) * sizeof *out)) return puts("no gpu"), 2;
  unsigned *in = out + OUTPUTS;
  for (int i = 0; i < THREADS; i++) in[i] = i;
  in[THREADS] = 3 << 20, in[THREADS + 1] = 5 << 20;
  cudaMemcpyToSymbol(offsets, table, sizeof table);
  add_offsets<<<1, THREADS>>>(out, in);
  cudaError_t error = cudaDeviceSynchronize();
  bool bad = error;
  for (int i = 0; i < OUTPUTS; i++) bad |= out[i] != (15 << 8) + table[i / THREADS * ROW + i % THREADS];
  return printf(bad ? "WRONG: %s\n" : "ok\n", cudaGetErrorString(error)), bad;
}
