// Kind: small tables in device functions, which are indexed at run time.
// Right behaviour:
//  - `repeated` rebuilds a table of literals on its stack at each inlined call. That copy goes.
//  - `once` has the same table, but ptxas keeps it in registers, so there is nothing to remove.
//  - `scaled` fills its array with values that differ from thread to thread. That array stays.
// Expected on a GPU: "ok" before and after a rewrite.
#include <cstdio>
__host__ __device__ __forceinline__ float decode(unsigned nibble) {
  const float value[16] = {0, .5f, 1, 1.5f, 2, 3, 4, 6, -0.f, -.5f, -1, -1.5f, -2, -3, -4, -6};
  return value[nibble & 15];
}
__constant__ float centroid[16] = {-8, -7, -6, -5, -4, -3, -2, -1, 1, 2, 3, 4, 5, 6, 7, 8};
__global__ void repeated(const unsigned *in, float *out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int k = 0; k < 8; k++) {
    unsigned w = in[k * n + i];
    for (int j = 0; j < 8; j++) sum += decode(w >> 4 * j);
  }
  out[i] = sum;
}
__global__ void once(const unsigned *in, float *out) { out[threadIdx.x] = decode(in[threadIdx.x]); }
__global__ void scaled(const unsigned *in, float *out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0, norm = in[i] & 3, level[16];
  for (int c = 0; c < 16; c++) level[c] = centroid[c] * norm;
  for (int k = 0; k < 8; k++) {
    unsigned w = in[k * n + i];
    for (int j = 0; j < 8; j++) sum += level[w >> 4 * j & 15];
  }
  out[i] = sum;
}
int main() {
  const int n = 1024;
  unsigned *in, s = 1; float *out;
  if (cudaMallocHost(&in, 4 * 8 * n) || cudaMallocHost(&out, 4 * 3 * n)) return puts("no gpu"), 2;
  for (int i = 0; i < 8 * n; i++) s ^= s << 13, s ^= s >> 17, s ^= s << 5, in[i] = s;
  repeated<<<n / 128, 128>>>(in, out, n);
  once<<<1, n>>>(in, out + n);
  scaled<<<n / 128, 128>>>(in, out + 2 * n, n);
  int bad = cudaDeviceSynchronize() != cudaSuccess;
  // Every sum is a small multiple of a half, and so exact.
  for (int i = 0; i < n && !bad; i++) {
    float decoded = 0, levels = 0;
    for (int k = 0; k < 8; k++)
      for (int j = 0; j < 8; j++) {
        int nibble = in[k * n + i] >> 4 * j & 15;
        decoded += decode(nibble), levels += nibble < 8 ? nibble - 8 : nibble - 7;
      }
    bad = out[i] != decoded || out[n + i] != decode(in[i]) || out[2 * n + i] != levels * (in[i] & 3);
  }
  return puts(bad ? "WRONG" : "ok"), bad;
}
