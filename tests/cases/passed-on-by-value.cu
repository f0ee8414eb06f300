// Kind: a by-value array parameter goes on to functions that are not inlined.
// Right behaviour:
//  - `by_value` and `by_reference` only read it, so neither needs a copy on the stack.
//  - trap: `bend` changes its own copy. Its caller's struct, and other threads', must not change.
// Expected on a GPU: "ok" before and after a rewrite.
#include <cstdio>
struct Curve { float y[256]; };
__device__ __noinline__ float sample(Curve c, int k) { return c.y[k & 255]; }
__device__ __noinline__ float look(const Curve &c, int k) { return c.y[k & 255]; }
__device__ __noinline__ float bend(Curve c, int k, int at) {
  c.y[at & 255] = -1;
  return c.y[k & 255];
}
__global__ void by_value(Curve c, const int *k, float *out) { out[threadIdx.x] = sample(c, k[threadIdx.x]); }
__global__ void by_reference(Curve c, const int *k, float *out) { out[threadIdx.x] = look(c, k[threadIdx.x]); }
__global__ void changed(Curve c, const int *k, float *out) {
  int own = k[threadIdx.x];
  float bent = bend(c, own, own + threadIdx.x % 2);
  out[threadIdx.x] = bent + 1000 * c.y[own & 255];
}
int main() {
  const int n = 256;
  int *k; float *out; Curve c;
  if (cudaMallocHost(&k, 4 * n) || cudaMallocHost(&out, 4 * 3 * n)) return puts("no gpu"), 2;
  for (int i = 0; i < n; i++) k[i] = 37 * i + 11, c.y[i] = 3 * i + 1;
  by_value<<<1, n>>>(c, k, out);
  by_reference<<<1, n>>>(c, k, out + n);
  changed<<<1, n>>>(c, k, out + 2 * n);
  int bad = cudaDeviceSynchronize() != cudaSuccess;
  for (int i = 0; i < n && !bad; i++) {
    float y = c.y[k[i] & 255];
    bad = out[i] != y || out[n + i] != y || out[2 * n + i] != (i % 2 ? y : -1) + 1000 * y;
  }
  return puts(bad ? "WRONG" : "ok"), bad;
}
