// The loop bounds alone take the index past the table, to 693 of 300, and the stray values are masked off. The bank
// never faults.
// Right behaviour: the launch works under every placement, and `cbank check` warns of the overrun.
// Expected on a GPU: "ok".
#include <cstdio>
constexpr unsigned WEIGHTS = 300;
__constant__ unsigned weight[WEIGHTS];
__global__ void weigh(unsigned *out, const unsigned *keep) {
  unsigned sum = 0, lane = threadIdx.x & 63;
  for (int a = 0; a < 64; a++)
    for (int b = 0; b < 64; b++) sum += weight[lane + 5 * (a + b)] & keep[lane + 5 * (a + b)];
  out[threadIdx.x] = sum;
}
int main() {
  unsigned weights[WEIGHTS], *keep, *out;
  if (cudaMallocHost(&keep, 4096) || cudaMallocHost(&out, 256)) return puts("no gpu"), 2;
  for (unsigned i = 0; i < WEIGHTS; i++) weights[i] = i * 2654435761u;
  for (unsigned i = 0; i < 1024; i++) keep[i] = i < WEIGHTS ? ~0u : 0;
  cudaMemcpyToSymbol(weight, weights, sizeof weights);
  weigh<<<1, 64>>>(out, keep);
  cudaError_t error = cudaDeviceSynchronize();
  bool bad = error;
  for (unsigned lane = 0; lane < 64 && !bad; lane++) {
    unsigned sum = 0;
    for (int n = 0; n < 64 * 64; n++) {
      unsigned i = lane + 5 * (n / 64 + n % 64);
      if (i < WEIGHTS) sum += weights[i];
    }
    bad = out[lane] != sum;
  }
  return printf(bad ? "WRONG: %s\n" : "ok\n", cudaGetErrorString(error)), bad;
}
