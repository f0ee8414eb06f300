// Kind: shared-symbol.cu, corrected: each caller's upload waits for the launch of the caller before.
// Right behaviour:
//  - watch: no finding.
// Expected on a GPU: "ok".
#include <cstdio>
__constant__ float taps[3];
__global__ void filter(float *out) { *out = taps[0] + taps[1] + taps[2]; }
int main() {
  float *out, mine[2][3] = {{1, 1, 1}, {5, 5, 5}};
  cudaStream_t s[2];
  cudaEvent_t taps_are_free;
  if (cudaMallocHost(&out, 8)) return puts("no gpu"), 2;
  cudaEventCreateWithFlags(&taps_are_free, cudaEventDisableTiming);
  for (int i = 0; i < 2; i++) {
    cudaStreamCreateWithFlags(&s[i], cudaStreamNonBlocking);
    cudaStreamWaitEvent(s[i], taps_are_free);
    cudaMemcpyToSymbolAsync(taps, mine[i], sizeof mine[i], 0, cudaMemcpyHostToDevice, s[i]);
    filter<<<1, 1, 0, s[i]>>>(out + i);
    cudaEventRecord(taps_are_free, s[i]);
  }
  int bad = cudaDeviceSynchronize() || out[0] != 3 || out[1] != 15;
  return puts(bad ? "WRONG" : "ok"), bad;
}
