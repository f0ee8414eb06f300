// A centred filter is read as `centre[threadIdx.x - RADIUS]`. threadIdx.x is unsigned, so the left half wraps to 4e9.
// C++ calls that undefined, but the bank's addresses have 32 bits, so nvcc's build reads exactly the intended taps.
// Right behaviour: the launch that worked still works, with the same values, for a symbol and for a parameter.
// Expected on a GPU: "ok" under every placement.
#include <cstdio>
#include <cstring>
constexpr int RADIUS = 16, TAPS = 2 * RADIUS + 1;
struct Filter { float weights[TAPS]; };
__constant__ float weights[TAPS];
__global__ void by_symbol(float *out) {
  const float *centre = weights + RADIUS;
  out[threadIdx.x] = centre[threadIdx.x - RADIUS];
}
__global__ void by_value(float *out, Filter filter) {
  const float *centre = filter.weights + RADIUS;
  out[threadIdx.x] = centre[threadIdx.x - RADIUS];
}
int main() {
  Filter filter;
  float *out;
  for (int i = 0; i < TAPS; i++) filter.weights[i] = i + 0.5f;
  if (cudaMallocHost(&out, 2 * sizeof filter)) return puts("no gpu"), 2;
  cudaMemcpyToSymbol(weights, &filter, sizeof filter);
  by_symbol<<<1, TAPS>>>(out);
  by_value<<<1, TAPS>>>(out + TAPS, filter);
  cudaError_t error = cudaDeviceSynchronize();
  bool bad = error || memcmp(out, &filter, sizeof filter) || memcmp(out + TAPS, &filter, sizeof filter);
  return printf(bad ? "WRONG: %s\n" : "ok\n", cudaGetErrorString(error)), bad;
}
