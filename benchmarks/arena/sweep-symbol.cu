// The sweep benchmark's static symbol.
#include "../workloads/harness.cuh"
#include "sweep.cuh"

__constant__ __align__(16) float symbol[MOST_BYTES / 4];

template <class Work> __global__ void on_symbol(int size, int passes, const float *in, float *out) {
  make_passes<Work>(passes, in, out, [&](Work &work) {
    for (int at = 0; at < size; at++) work(reinterpret_cast<const typename Work::Element *>(symbol)[at]);
  });
}

void fill_symbol(const float *values) { check(cudaMemcpyToSymbol(symbol, values, sizeof symbol)); }

template <class Work> void launch_on_symbol(int size, int passes, const float *in, float *out) {
  on_symbol<Work><<<BLOCKS, THREADS>>>(size, passes, in, out);
}
template void launch_on_symbol<Polynomials<1>>(int, int, const float *, float *);
template void launch_on_symbol<Polynomials<4>>(int, int, const float *, float *);
template void launch_on_symbol<Polynomials<16>>(int, int, const float *, float *);
template void launch_on_symbol<Potential>(int, int, const float *, float *);
