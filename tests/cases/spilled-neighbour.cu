// Three tables lie side by side, and each is read past its ends, into the others. C++ calls that undefined, but the bank
// serves it. The module fits the bank, and one or two of the tables are spilled by name.
// Right behaviour: a read into, out of or across a spilled table gives what nvcc's build gives.
// Expected on a GPU: "ok" under every placement, with any of the tables in CBANK_SPILL.
#include <cstdio>
constexpr int WORDS = 32, ALL = 3 * WORDS;
__constant__ unsigned first[WORDS], middle[WORDS], last[WORDS];
__global__ void read_all(unsigned *out) {
  int i = threadIdx.x;
  out[i] = first[i];
  out[ALL + i] = middle[i - WORDS];
  out[2 * ALL + i] = last[i - 2 * WORDS];
}
int main() {
  unsigned words[ALL], *out;
  for (unsigned i = 0; i < ALL; i++) words[i] = (i + 1) * 2654435761u;
  if (cudaMallocHost(&out, 3 * sizeof words)) return puts("no gpu"), 2;
  cudaMemcpyToSymbol(first, words, sizeof first);
  cudaMemcpyToSymbol(middle, words + WORDS, sizeof middle);
  cudaMemcpyToSymbol(last, words + 2 * WORDS, sizeof last);
  read_all<<<1, ALL>>>(out);
  cudaError_t error = cudaDeviceSynchronize();
  bool bad = error;
  for (int i = 0; i < 3 * ALL && !bad; i++) bad = out[i] != words[i % ALL];
  return printf(bad ? "WRONG: %s\n" : "ok\n", cudaGetErrorString(error)), bad;
}
