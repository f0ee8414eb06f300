// The commonest use of constant memory: a struct of settings that the host uploads once.
// -DBY_HAND compiles the integers in. The taps stay in the bank.
#include "harness.cuh"
struct Settings { int width, height, radius, is_periodic; float taps[81]; };
__constant__ Settings settings;
__global__ void blur(const float *in, float *out) {
#ifdef BY_HAND
  const int width = 4000, height = 3000, radius = 2, is_periodic = 1;
#else
  const int width = settings.width, height = settings.height, radius = settings.radius, is_periodic = settings.is_periodic;
#endif
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= width * height) return;
  float sum = 0;
  for (int dy = -radius; dy <= radius; dy++)
    for (int dx = -radius; dx <= radius; dx++) {
      int x = i % width + dx, y = i / width + dy;
      if (is_periodic) x = (x + width) % width, y = (y + height) % height;
      else x = min(max(x, 0), width - 1), y = min(max(y, 0), height - 1);
      sum = fmaf(settings.taps[(dy + radius) * (2 * radius + 1) + dx + radius], in[y * width + x], sum);
    }
  out[i] = sum;
}
int main(int count, char **words) {
  Settings host{4000, 3000, 2, 1};
  if (has_other("sizes", count, words)) host = {3001, 2500, 3, 1};
  const int block = has_other("block", count, words) ? 96 : 256;
  std::copy_n(random_floats(81).begin(), 81, host.taps);
  check(cudaMemcpyToSymbol(settings, &host, sizeof host));
  const int n = host.width * host.height;
  float *in = upload(random_floats(n)), *out = poisoned<float>(n);
  return report(out, n, [&] { blur<<<(n + block - 1) / block, block>>>(in, out); });
}
