// The filter workload's own kernel, against the same on a view.
#include "compare.cuh"
#define main workload_main
#include "../workloads/filter.cu"
#undef main

CBANK_ARENA(tables, 1024);

__global__ void filter_on_view(cbank::view<float, tables> taps, const float4 *x, float4 *out) {
  size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  float4 v = x[i], s = {};
#pragma unroll
  for (int k = 0; k < 64; k++)
    s = {s.x * v.x + taps[k], s.y * v.y + taps[k], s.z * v.z + taps[k], s.w * v.w + taps[k]};
  out[i] = s;
}

int main() {
  const int n = 1 << 23;
  const std::vector<float> values = random_floats(64);
  check(cudaMemcpyToSymbol(taps, values.data(), sizeof taps));
  const float4 *x = (float4 *)upload(random_floats(n * 4));
  float *expected = poisoned<float>(n * 4), *out = poisoned<float>(n * 4);

  const cbank::arena arena(tables);
  const cbank::table<float> table(values);
  const auto on_symbol = [&] { filter<<<n / 256, 256>>>(x, (float4 *)expected); };
  const auto on_view = [&] {
    const cbank::binding bound(arena, nullptr, table);
    filter_on_view<<<n / 256, 256>>>(bound.view(table), x, (float4 *)out);
  };
  const auto us = medians(51, {[&] { return kernel_time(on_symbol); }, [&] { return kernel_time(on_view); }});
  return !verdict("filter, static symbol", us[0], us[1], 1.03, same(expected, out, n * 4));
}
