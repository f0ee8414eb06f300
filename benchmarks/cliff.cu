// Sweeps on and off the cliff, one launch each, for Nsight Compute. docs/bench.md has the command.
#include <cstdio>

enum Form { Operand, UniformIndexed, LaneIndexed };
constexpr int READS = 4096, THREADS = 256;
__constant__ __align__(16) float table[256];

// `zero` only keeps the compiler from seeing that a lane's index is uniform.
template <Form FORM, int WORDS, int FMAS>
__global__ void sweep(float *out, int words, int zero) {
  float x[FMAS], sum[FMAS] = {};
  for (int f = 0; f < FMAS; f++) x[f] = (threadIdx.x + f) * 1e-3f;
  const int base = FORM == LaneIndexed ? threadIdx.x & zero : 0;
  constexpr int ROUND = FORM == Operand ? WORDS : 16;
#pragma unroll 1
  for (int done = 0; done < READS; done += words) {
#pragma unroll 1
    for (int k = 0; k < (FORM == Operand ? WORDS : words); k += ROUND) {
#pragma unroll
      for (int j = 0; j < ROUND; j++)
        for (int f = 0; f < FMAS; f++) sum[f] = sum[f] * x[f] + table[base + k + j];
    }
  }
  for (int f = 1; f < FMAS; f++) sum[0] += sum[f];
  out[blockIdx.x * THREADS + threadIdx.x] = sum[0];
}

int main() {
  int sms = 0;
  float *out;
  cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0);
  const int blocks = 16 * sms;
  cudaMalloc(&out, blocks * THREADS * sizeof *out);
  sweep<UniformIndexed, 64, 1><<<blocks, THREADS>>>(out, 64, 0);
  sweep<UniformIndexed, 256, 1><<<blocks, THREADS>>>(out, 256, 0);
  sweep<UniformIndexed, 256, 16><<<blocks, THREADS>>>(out, 256, 0);
  sweep<Operand, 256, 1><<<blocks, THREADS>>>(out, 256, 0);
  sweep<LaneIndexed, 256, 1><<<blocks, THREADS>>>(out, 256, 0);
  cudaDeviceSynchronize();
  const cudaError_t error = cudaGetLastError();
  if (error) fprintf(stderr, "%s\n", cudaGetErrorString(error));
  return error != cudaSuccess;
}
