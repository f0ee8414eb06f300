// Kind: a correct program with slow reads in a kernel that takes most of the time, in one that takes little, and in
// one whose blocks have a single thread. With an argument, it runs a kernel that copies its parameter to the stack.
// Right behaviour:
//  - watch: notes for `often` and then `seldom`, none for `alone`, and exit status 0. With the argument, one for `copies`.
//    None in a build by `cbank nvcc`.
// Expected on a GPU: "ok".
#include <cstdio>
__constant__ int table[256] = {1, 2, 3};
template <int STEP> __device__ void sum(int *out, int rounds) {
  int total = 0;
  for (int i = 0; i < rounds; i++) total += table[(threadIdx.x * STEP + total + i) & 255];
  out[threadIdx.x] = total;
}
__global__ void seldom(int *out, int rounds) { sum<1>(out, rounds); }
__global__ void often(int *out, int rounds) { sum<3>(out, rounds); }
__global__ void alone(int *out, int rounds) { sum<5>(out, rounds); }
struct Curve { int y[256]; };
__device__ __noinline__ int sample(const Curve &curve, int x) { return curve.y[x & 255]; }
__global__ void copies(int *out, Curve curve) { out[threadIdx.x] = sample(curve, blockIdx.x); }

int main(int argc, char **) {
  int *out;
  cudaMalloc(&out, 1024);
  if (argc > 1) {
    copies<<<64, 256>>>(out, {});
  } else {
    seldom<<<64, 256>>>(out, 1000), alone<<<1, 1>>>(out, 20000);
    for (int round = 0; round < 10; round++) often<<<64, 256>>>(out, 1000);
  }
  puts(cudaDeviceSynchronize() == cudaSuccess ? "ok" : "WRONG");
}
