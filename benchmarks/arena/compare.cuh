// What the arena's benchmarks share. Each prints its rows, and exits 1 if a target is missed or a result differs.
#pragma once
#include "../workloads/harness.cuh"
#include <cbank/arena.cuh>
#include <functional>
#include <string>

// The median time of each contender, which take turns so that drift hits them alike.
inline std::vector<double> medians(int rounds, const std::vector<std::function<double()>> &contenders) {
  std::vector<std::vector<double>> times(contenders.size());
  for (int round = 0; round <= rounds; round++)
    for (size_t at = 0; at < contenders.size(); at++) times[at].push_back(contenders[at]());
  std::vector<double> middles;
  for (std::vector<double> &own : times) {
    std::sort(own.begin() + 1, own.end()); // The first round is a warm-up.
    middles.push_back(own[1 + rounds / 2]);
  }
  return middles;
}

// Microseconds on the GPU for a launch on the default stream.
template <class Launch> double kernel_time(Launch launch) {
  cudaEvent_t start, stop;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  launch(); // It keeps the GPU busy while the timed one is enqueued.
  check(cudaEventRecord(start));
  launch();
  check(cudaEventRecord(stop));
  check(cudaGetLastError());
  check(cudaEventSynchronize(stop));
  float ms;
  check(cudaEventElapsedTime(&ms, start, stop));
  check(cudaEventDestroy(start));
  check(cudaEventDestroy(stop));
  return 1000 * ms;
}

inline bool same(const float *a, const float *b, size_t count) {
  std::vector<float> host(2 * count);
  check(cudaMemcpy(host.data(), a, 4 * count, cudaMemcpyDeviceToHost));
  check(cudaMemcpy(host.data() + count, b, 4 * count, cudaMemcpyDeviceToHost));
  return memcmp(host.data(), host.data() + count, 4 * count) == 0;
}

inline bool verdict(const std::string &label, double baseline, double arena, double target, bool agrees) {
  const bool is_met = arena <= target * baseline;
  printf("%-44s %9.2f us, arena %9.2f us, %.2fx of %.2fx: %s\n", label.c_str(), baseline, arena, arena / baseline, target,
         !agrees ? "RESULTS DIFFER" : is_met ? "met" : "MISSED");
  return agrees && is_met;
}
