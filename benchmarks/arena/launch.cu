// What a launch costs from C++, with resident tables and with new values each time.
#include "compare.cuh"
#include <chrono>

constexpr int MOST_BYTES = 32 << 10, LAUNCHES = 500, ROUNDS = 41;
__constant__ float symbol[MOST_BYTES / 4];
CBANK_ARENA(tables, MOST_BYTES);

__global__ void on_symbol(float *out) { *out = symbol[0]; }
__global__ void on_view(cbank::view<float, tables> table, float *out) { *out = table[0]; }

int main() {
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  float *out = poisoned<float>(2);
  const cbank::arena arena(tables);
  // Microseconds on the host's clock for each of a row of launches, until the last has finished.
  const auto row_of = [&](auto launch) {
    return [=] {
      const auto start = std::chrono::steady_clock::now();
      for (int at = 0; at < LAUNCHES; at++) launch(at);
      check(cudaGetLastError());
      check(cudaStreamSynchronize(stream));
      return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / LAUNCHES;
    };
  };

  bool all_met = true;
  for (int bytes : {64, 1 << 10, 4 << 10, 8 << 10, MOST_BYTES}) {
    std::vector<float> values = random_floats(bytes / 4);
    cbank::table<float> table(values);
    const auto bare = [&](int) { on_symbol<<<1, 1, 0, stream>>>(out); };
    const auto resident = [&](int) {
      const cbank::binding bound(arena, stream, table);
      on_view<<<1, 1, 0, stream>>>(bound.view(table), out + 1);
    };
    const auto copied = [&](int at) {
      values[0] = at;
      check(cudaMemcpyToSymbolAsync(symbol, values.data(), bytes, 0, cudaMemcpyHostToDevice, stream));
      bare(at);
    };
    const auto updated = [&](int at) {
      values[0] = at;
      table.update(0, values);
      resident(at);
    };
    auto us = medians(ROUNDS, {row_of(copied), row_of(updated)});
    all_met &= verdict("copy " + std::to_string(bytes) + " B to a symbol and launch", us[0], us[1], 1.25, same(out, out + 1, 1));
    if (bytes == MOST_BYTES) {
      us = medians(ROUNDS, {row_of(bare), row_of(resident)});
      all_met &= verdict("bare launch", us[0], us[1], 1.3, same(out, out + 1, 1));
    }
  }
  return !all_met;
}
