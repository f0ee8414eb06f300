// Kind: one launch of each kind, for timing from outside.
// Right behaviour:
//  - timing: `shaped` ran twice with its grid, block and dynamic shared memory, the second time from
//    a graph. So did `together`, cooperatively. Each run took at least 100 us.
// Expected on a GPU: "ok".
#include <cstdio>
__device__ void linger() {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < 110000);
}
__global__ void shaped() { linger(); }
__global__ void together() { linger(); }
void launch_both(cudaStream_t s) {
  shaped<<<dim3(2, 3, 4), dim3(5, 6, 7), 128, s>>>();
  cudaLaunchCooperativeKernel((void *)together, 2, 32, nullptr, 0, s);
}
int main() {
  cudaStream_t s;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  if (cudaStreamCreate(&s)) return puts("no gpu"), 2;
  launch_both(s);
  cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal);
  launch_both(s);
  cudaStreamEndCapture(s, &graph);
  cudaGraphInstantiate(&executable, graph);
  int bad = cudaGraphLaunch(executable, s) || cudaDeviceSynchronize();
  return puts(bad ? "WRONG" : "ok"), bad;
}
