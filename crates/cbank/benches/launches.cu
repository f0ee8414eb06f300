// Prints the host's microseconds for one launch, and then for one upload and launch.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>
__constant__ float taps[16];
__global__ void filter(float *out) { *out = taps[3]; }

// The median over batches that fit in the stream's queue, so that the host never waits for the GPU.
template <class Step> double microseconds(cudaStream_t stream, Step step) {
  const int batch = 200;
  std::vector<double> times(250);
  for (double &time : times) {
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < batch; i++) step();
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / batch;
    cudaStreamSynchronize(stream);
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

int main() {
  float *out, values[16] = {};
  cudaStream_t stream;
  if (cudaMalloc(&out, 4) || cudaStreamCreate(&stream)) return puts("no gpu"), 2;
  auto launch = [&] { filter<<<1, 1, 0, stream>>>(out); };
  auto upload_and_launch = [&] {
    values[3]++;
    cudaMemcpyToSymbolAsync(taps, values, sizeof values, 0, cudaMemcpyHostToDevice, stream);
    launch();
  };
  upload_and_launch();
  printf("%f\n", microseconds(stream, launch));
  printf("%f\n", microseconds(stream, upload_and_launch));
  return cudaDeviceSynchronize() != cudaSuccess;
}
