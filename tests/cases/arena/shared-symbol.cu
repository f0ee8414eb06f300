// Kind: tests/cases/shared-symbol.cu on the arena. Both callers set their values before either launches.
// Right behaviour: each caller gets its own values, and `watch` has nothing to say.
// Expected on a GPU: "ok".
#include <cbank/arena.cuh>
#include <cstdio>
CBANK_ARENA(tables, 16); // Room for one caller, so the second evicts the first.
__global__ void filter(cbank::view<float, tables> taps, float *out) { *out = taps[0] + taps[1] + taps[2]; }
int main() {
  float *out;
  cudaStream_t s[2];
  if (cudaMallocHost(&out, 8)) return puts("no gpu"), 2;
  const cbank::arena arena(tables);
  const cbank::table<float> mine[2] = {{1, 1, 1}, {5, 5, 5}};
  for (int i = 0; i < 2; i++) cudaStreamCreateWithFlags(&s[i], cudaStreamNonBlocking);
  for (int i = 0; i < 2; i++) {
    const cbank::binding bound(arena, s[i], mine[i]);
    filter<<<1, 1, 0, s[i]>>>(bound.view(mine[i]), out + i);
  }
  int bad = cudaDeviceSynchronize() || out[0] != 3 || out[1] != 15;
  return puts(bad ? "WRONG" : "ok"), bad;
}
