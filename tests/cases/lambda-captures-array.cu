// Kind: a lambda captures a filter by value, and the kernel makes a private copy of the lambda.
// Right behaviour: the filter is read from the parameter, with or without `__grid_constant__`.
// Build with --extended-lambda.
// Expected on a GPU: "ok" before and after a rewrite.
#include <cstdio>
template <class F> struct Private {
  F f;
  __device__ Private(const F &other) : f{other} {}
  __device__ F &get() { return f; }
};
template <class F> __device__ void run_privately(const F &body, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  Private<F> own(body);
  if (i < n) own.get()(i);
}
template <class F> __global__ void plain(F body, int n) { run_privately(body, n); }
template <class F> __global__ void annotated(const __grid_constant__ F body, int n) { run_privately(body, n); }
void fir(const double *in, double *out, long taps, int n, bool is_annotated) {
  double c[16];
  for (int j = 0; j < 16; j++) c[j] = j * j + 1;
  auto body = [=] __device__(long i) {
    double sum = 0;
    for (long j = 0; j < taps; j++) sum += c[j] * in[i + j];
    out[i] = sum;
  };  // NOLINT(readability/braces): this ends a lambda
  if (is_annotated) annotated<<<(n + 255) / 256, 256>>>(body, n);
  else plain<<<(n + 255) / 256, 256>>>(body, n);
}
int main() {
  const int n = 1000, taps = 15;
  double *in, *out;
  if (cudaMallocHost(&in, 8 * (n + taps)) || cudaMallocHost(&out, 8 * 2 * n)) return puts("no gpu"), 2;
  for (int i = 0; i < n + taps; i++) in[i] = i * 7919 % 101;
  fir(in, out, taps, n, false);
  fir(in, out + n, taps, n, true);
  int bad = cudaDeviceSynchronize() != cudaSuccess;
  for (int i = 0; i < n && !bad; i++) {
    double sum = 0;
    for (int j = 0; j < taps; j++) sum += (j * j + 1) * in[i + j];
    bad = out[i] != sum || out[n + i] != sum;
  }
  return puts(bad ? "WRONG" : "ok"), bad;
}
