// A float table is read four at a time through a cast, and happens to lie 8 bytes off a 16-byte boundary: as a by-value
// argument after one pointer, and as a __constant__ after a pair of floats. C++ calls that undefined, but the bank is
// read 8 bytes at a time, so nvcc's build is right.
// Right behaviour: the launch that worked still works, so no moved load needs more alignment than its table has.
// Expected on a GPU: "ok" under every placement.
#include <cstdio>
#include <cstring>
struct Palette { float rgba[64]; };
__constant__ float range[2] = {0, 1};
__constant__ float palette[64];
__global__ void by_value(float4 *out, Palette colours) {
  out[threadIdx.x] = reinterpret_cast<const float4 *>(colours.rgba)[threadIdx.x];
}
__global__ void by_symbol(float4 *out) {
  float4 colour = reinterpret_cast<const float4 *>(palette)[threadIdx.x];
  colour.x += range[0];
  out[threadIdx.x] = colour;
}
int main() {
  Palette colours;
  float4 *out;
  for (int i = 0; i < 64; i++) colours.rgba[i] = i + 0.5f;
  if (cudaMallocHost(&out, 2 * sizeof colours)) return puts("no gpu"), 2;
  cudaMemcpyToSymbol(palette, &colours, sizeof colours);
  by_value<<<1, 16>>>(out, colours);
  by_symbol<<<1, 16>>>(out + 16);
  cudaError_t error = cudaDeviceSynchronize();
  bool bad = error || memcmp(out, &colours, sizeof colours) || memcmp(out + 16, &colours, sizeof colours);
  return printf(bad ? "WRONG: %s\n" : "ok\n", cudaGetErrorString(error)), bad;
}
