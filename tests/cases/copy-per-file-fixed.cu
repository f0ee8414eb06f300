// Kind: copy-per-file.cu, corrected: one file defines the constant, and the header declares it extern.
// Build: nvcc -arch=sm_90 -dc -DUNIT=1 ... -o a.o; same with -DUNIT=2 -o b.o; link a.o b.o.
// Right behaviour:
//  - watch: no finding.
// Expected on a GPU: "ok".
#include <cstdio>
extern __constant__ float step_size;  // stands for the line in the header
void set_step(float v);
#if !defined(UNIT) || UNIT == 1
__global__ void advance(float *x) { *x += step_size; }
int main() {
  float *x;
  if (cudaMallocHost(&x, 4)) return puts("no gpu"), 2;
  *x = 1;
  set_step(0.5f);
  advance<<<1, 1>>>(x);
  int bad = cudaDeviceSynchronize() || *x != 1.5f;
  return puts(bad ? "WRONG" : "ok"), bad;
}
#endif
#if !defined(UNIT) || UNIT == 2
__constant__ float step_size;
__global__ void rewind_one(float *x) { *x -= step_size; }
void set_step(float v) { cudaMemcpyToSymbol(step_size, &v, sizeof v); }
#endif
