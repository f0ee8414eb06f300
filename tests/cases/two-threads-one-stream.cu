// Kind: two host threads upload and launch through the default stream. The GPU runs everything in
// order, and one thread still gets the other's values. Both uploads are made to come first, so that
// the failure does not depend on timing. With the argument `fixed`, a mutex spans upload and launch.
// Right behaviour:
//  - watch: clobbered-upload, naming `gain` and both threads. No finding when fixed.
// Expected on a GPU: "WRONG" (the bug), or "ok" when fixed.
#include <atomic>
#include <cstdio>
#include <mutex>
#include <thread>
__constant__ float gain;
__global__ void amplify(float *x) { *x *= gain; }

std::mutex one_at_a_time;
std::atomic<int> uploads;

void call(float *x, float mine, bool is_fixed) {
  std::unique_lock<std::mutex> lock(one_at_a_time);
  cudaMemcpyToSymbol(gain, &mine, sizeof mine);
  uploads++;
  if (!is_fixed) {
    lock.unlock();
    while (uploads < 2) std::this_thread::yield();
  }
  amplify<<<1, 1>>>(x);
}

int main(int argc, char **) {
  float *x;
  if (cudaMallocHost(&x, 8)) return puts("no gpu"), 2;
  x[0] = x[1] = 1;
  std::thread first(call, x, 2, argc > 1), second(call, x + 1, 3, argc > 1);
  first.join();
  second.join();
  int bad = cudaDeviceSynchronize() || x[0] != 2 || x[1] != 3;
  return puts(bad ? "WRONG" : "ok"), bad;
}
