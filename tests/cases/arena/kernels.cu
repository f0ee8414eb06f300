// Kind: kernels for the Rust tests, which put the header's text or an -include flag before this file.
// Right behaviour: `uniform` reads the constant bank, `per_lane` does not, and `sweep` has a loop of each kind.
CBANK_ARENA(tables, 65536);
template <class T> using View = cbank::view<T, tables>;

extern "C" __global__ void uniform(View<float> table, unsigned index, float *out) { *out = table[index]; }

extern "C" __global__ void per_lane(View<float> table, float *out) { out[threadIdx.x] = table.gather(threadIdx.x); }

extern "C" __global__ void sweep(View<float> table, float *out) {
  float x = out[threadIdx.x], sum = 0;
  table.for_each([&](float coefficient) { sum = sum * x + coefficient; });
  out[threadIdx.x] = sum;
}

// A sum in which every word counts, and so does its place. Each thread takes a share, by two kinds of read.
__device__ unsigned share_of_digest(View<unsigned> table) {
  unsigned digest = 0;
  for (unsigned at = threadIdx.x; at < table.size(); at += blockDim.x) {
    digest += (at / blockDim.x % 2 ? table.gather(at) : table[at]) * (2 * at + 1);
  }
  return digest;
}

// Counts itself in tally[0], and in tally[1] too if the tables' digests do not add up to `expected`.
extern "C" __global__ void verify(View<unsigned> a, View<unsigned> b, View<unsigned> c, unsigned expected, unsigned *tally) {
  __shared__ unsigned digest;
  if (threadIdx.x == 0) digest = 0;
  __syncthreads();
  atomicAdd(&digest, share_of_digest(a) + share_of_digest(b) + share_of_digest(c));
  __syncthreads();
  if (threadIdx.x == 0) {
    atomicAdd(tally, 1);
    atomicAdd(tally + 1, digest != expected);
  }
}

// Holds its stream until `open_gate` runs. If that takes seconds, it gives up and counts itself as wrong.
extern "C" __global__ void gate(volatile unsigned *tally) {
  const long long start = clock64();
  while (!tally[2] && clock64() - start < 6000000000) {}
  if (!tally[2]) tally[1] = tally[1] + 1;
}

extern "C" __global__ void open_gate(volatile unsigned *tally) { tally[2] = 1; }
