// The chase of chase.cu with no mask, so that only the table's contents keep the index in range.
#include "harness.cuh"
__constant__ u32 next[256];
__global__ void chase(u32 *out) {
  u32 at = threadIdx.x;
#pragma unroll 10
  for (int step = 0; step < 10000; step++) at = next[at];
  out[blockIdx.x * blockDim.x + threadIdx.x] = at;
}
int main() {
  std::vector<u32> order(256);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), rng);
  check(cudaMemcpyToSymbol(next, order.data(), sizeof next));
  const int blocks = 132 * 24;
  u32 *out = poisoned<u32>(blocks * 256);
  return report(out, blocks * 256, [&] { chase<<<blocks, 256>>>(out); });
}
