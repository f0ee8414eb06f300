// for_each over run-time lengths, against the faster of a plain pointer and a static symbol.
#include "compare.cuh"
#include "sweep.cuh"

CBANK_ARENA(tables, MOST_BYTES);

template <class Work, class T>
__global__ void on_pointer(const T *__restrict__ table, int size, int passes, const float *in, float *out) {
  make_passes<Work>(passes, in, out, [&](Work &work) {
    for (int at = 0; at < size; at++) work(table[at]);
  });
}

template <class Work, class T> __global__ void on_view(cbank::view<T, tables> table, int passes, const float *in, float *out) {
  make_passes<Work>(passes, in, out, [&](Work &work) { table.for_each(work); });
}

template <class Work> bool compare(const char *name) {
  using T = typename Work::Element;
  const int n = BLOCKS * THREADS;
  const std::vector<float> values = random_floats(MOST_BYTES / 4);
  fill_symbol(values.data());
  const T *pointer = (T *)upload(values);
  float *in = upload(random_floats(n)), *out = poisoned<float>(3 * n);
  const cbank::arena arena(tables);

  bool all_met = true;
  for (int bytes : {256, 288, 320, 384, 512, 1 << 10, 4 << 10, 16 << 10, MOST_BYTES}) {
    const int size = bytes / sizeof(T), passes = std::max(1, (16 << 10) / bytes);
    const cbank::table<T> table((const T *)values.data(), size);
    const auto symbol = [&] { launch_on_symbol<Work>(size, passes, in, out); };
    const auto plain = [&] { on_pointer<Work><<<BLOCKS, THREADS>>>(pointer, size, passes, in, out + n); };
    const auto view = [&] {
      const cbank::binding bound(arena, nullptr, table);
      on_view<Work, T><<<BLOCKS, THREADS>>>(bound.view(table), passes, in, out + 2 * n);
    };
    const auto us = medians(5, {[&] { return kernel_time(symbol); }, [&] { return kernel_time(plain); },
                                [&] { return kernel_time(view); }});
    const std::string label = name + (", " + std::to_string(bytes)) + (us[0] < us[1] ? " B, static symbol" : " B, pointer");
    all_met &= verdict(label, std::min(us[0], us[1]), us[2], 1.1, same(out, out + n, n) && same(out, out + 2 * n, n));
  }
  return all_met;
}

int main() {
  bool all_met = compare<Polynomials<1>>("1 multiply-add");
  all_met &= compare<Polynomials<4>>("4 multiply-adds");
  all_met &= compare<Polynomials<16>>("16 multiply-adds");
  all_met &= compare<Potential>("potential");
  return !all_met;
}
