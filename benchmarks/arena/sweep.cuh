// The loops of the sweep benchmark. A kernel makes `passes` passes, so that short tables take a measurable time.
#pragma once

constexpr int MOST_BYTES = 48 << 10, BLOCKS = 4224, THREADS = 256;

// `FMAS` multiply-adds for each read.
template <int FMAS> struct Polynomials {
  using Element = float;
  float x[FMAS], sum[FMAS] = {};
  __device__ explicit Polynomials(float input) {
    for (int f = 0; f < FMAS; f++) x[f] = input / (f + 1);
  }
  __device__ void operator()(float coefficient) {
    for (int f = 0; f < FMAS; f++) sum[f] = fmaf(sum[f], x[f], coefficient);
  }
  __device__ float result() const {
    float total = 0;
    for (float part : sum) total += part;
    return total;
  }
};

// The sweep workload's loop, over elements of 12 bytes.
struct Potential {
  struct Element { float x, y, charge; };
  float x, y, sum = 0;
  __device__ explicit Potential(float input) : x(input), y(1 - input) {}
  __device__ void operator()(const Element &source) {
    const float dx = source.x - x, dy = source.y - y;
    sum = fmaf(source.charge, rsqrtf(fmaf(dx, dx, fmaf(dy, dy, 1))), sum);
  }
  __device__ float result() const { return sum; }
};

template <class Work, class Pass> __device__ void make_passes(int passes, const float *in, float *out, Pass pass) {
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  Work work(in[thread]);
  for (int done = 0; done < passes; done++) pass(work);
  out[thread] = work.result();
}

// The static symbol is in a module of its own, because it and the arena do not fit in one bank.
void fill_symbol(const float *values);
template <class Work> void launch_on_symbol(int size, int passes, const float *in, float *out);
