// Kind: a kernel reads a __device__ table by name, and writes through a pointer from the host.
// Right behaviour:
//  - the table may be staged in a launch whose pointer leads elsewhere.
//  - trap: the host can pass the table's own address, by itself, in a struct or in a buffer. The
//    reads after the barrier must then see the writes before it.
// Expected on a GPU: "ok" before and after a rewrite.
#include <cstdio>
const int LEN = 256, ROUNDS = 400;
__device__ unsigned table[LEN];
struct Target { long long unused; unsigned *words; };
__device__ __forceinline__ void write_then_chase(unsigned *words, unsigned *out, int rounds) {
  words[threadIdx.x] = threadIdx.x * 2654435761u;
  __syncthreads();
  unsigned x = threadIdx.x;
  for (int r = 0; r < rounds; r++) x = table[x & 255] + table[x >> 24] + r;
  out[threadIdx.x] = x;
}
__global__ void by_argument(unsigned *words, unsigned *out, int rounds) { write_then_chase(words, out, rounds); }
__global__ void in_struct(Target target, unsigned *out, int rounds) { write_then_chase(target.words, out, rounds); }
__global__ void in_buffer(unsigned *const *list, unsigned *out, int rounds) { write_then_chase(*list, out, rounds); }
int main() {
  unsigned *own, *elsewhere, **list, *out, uploaded[LEN], written[LEN];
  if (cudaGetSymbolAddress((void **)&own, table) || cudaMalloc(&elsewhere, sizeof uploaded) ||
      cudaMallocHost(&list, sizeof *list) || cudaMallocHost(&out, sizeof uploaded))
    return puts("no gpu"), 2;
  int bad = 0;
  for (int launch = 0; launch < 6 && !bad; launch++) {
    for (unsigned i = 0; i < LEN; i++) uploaded[i] = (i + launch) * 40503u * 40503u, written[i] = i * 2654435761u;
    bad = cudaMemcpyToSymbol(table, uploaded, sizeof uploaded) != cudaSuccess;
    *list = launch % 2 ? own : elsewhere;
    if (launch / 2 == 0) by_argument<<<1, LEN>>>(*list, out, ROUNDS);
    if (launch / 2 == 1) in_struct<<<1, LEN>>>({0, *list}, out, ROUNDS);
    if (launch / 2 == 2) in_buffer<<<1, LEN>>>(list, out, ROUNDS);
    bad |= cudaDeviceSynchronize() != cudaSuccess;
    const unsigned *seen = launch % 2 ? written : uploaded;
    for (unsigned i = 0; i < LEN && !bad; i++) {
      unsigned x = i;
      for (int r = 0; r < ROUNDS; r++) x = seen[x & 255] + seen[x >> 24] + r;
      bad = out[i] != x;
    }
  }
  return puts(bad ? "WRONG" : "ok"), bad;
}
