// Kind: a correct program with slow reads in a kernel that takes most of the time, in one that takes little, and in
// one whose blocks have a single thread.
// Right behaviour:
//  - watch: notes for `often` and then `seldom`, none for `alone`, and exit status 0.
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

int main() {
  int *out;
  cudaMalloc(&out, 1024);
  seldom<<<64, 256>>>(out, 1000), alone<<<1, 1>>>(out, 20000);
  for (int round = 0; round < 10; round++) often<<<64, 256>>>(out, 1000);
  puts(cudaDeviceSynchronize() == cudaSuccess ? "ok" : "WRONG");
}
