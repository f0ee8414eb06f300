// Kind: per-lane reads in a loop, after a recursion whose depth differs from lane to lane.
// Right behaviour:
//  - optimize: leave every read in the bank.
//  - trap: a warp can come back in groups, yet ptxas 13.0 keeps the loop's counter in a uniform register. Whether
//    a moved read then changes the result depends on timing, so "ok" alone does not show that a move is safe.
// Expected on a GPU: "ok".
#include <cstdio>
constexpr int WORDS = 1024, BLOCKS = 8, THREADS = 256;
__constant__ unsigned table[WORDS];

__host__ __device__ unsigned mix(unsigned h, unsigned word) { return (h ^ word) * 0x9e3779b1u + (h >> 15); }

__host__ __device__ __noinline__ unsigned descend(unsigned i, unsigned depth) {
  return depth == 0 ? i : mix(descend(i * 3 + 1, depth - 1), i);
}

__global__ void hash(unsigned *values) {
  unsigned &value = values[blockIdx.x * THREADS + threadIdx.x];
  unsigned h = descend(value, 1 + (value >> 30));
#pragma unroll 1
  for (int round = 0; round < blockIdx.x + 2; round++) {
    const unsigned word = h;
    for (int byte = 0; byte < 4; byte++) h = mix(h, table[256 * byte + (word >> 8 * byte & 255)]);
  }
  value = h;
}

unsigned words[WORDS], inputs[BLOCKS * THREADS];

int main() {
  unsigned *values, seed = 1;
  if (cudaMallocHost(&values, sizeof inputs)) return puts("no gpu"), 2;
  for (unsigned &word : words) word = seed = mix(seed, 7);
  for (int at = 0; at < BLOCKS * THREADS; at++) values[at] = inputs[at] = seed = mix(seed, at);
  cudaMemcpyToSymbol(table, words, sizeof words);
  hash<<<BLOCKS, THREADS>>>(values);
  int bad = cudaDeviceSynchronize() != cudaSuccess;
  for (int at = 0; at < BLOCKS * THREADS; at++) {
    unsigned h = descend(inputs[at], 1 + (inputs[at] >> 30));
    for (int round = 0; round < at / THREADS + 2; round++) {
      const unsigned word = h;
      for (int byte = 0; byte < 4; byte++) h = mix(h, words[256 * byte + (word >> 8 * byte & 255)]);
    }
    bad |= values[at] != h;
  }
  return puts(bad ? "WRONG" : "ok"), bad;
}
