// Kind: every way to read a view, for odd element types, lengths, offsets and block shapes.
// Right behaviour: each gives the table's bytes, in order, and staging writes nothing beyond them.
// Expected on a GPU: "ok".
#include "expect.cuh"
#include <random>

constexpr unsigned MOST_BYTES = 9000, GUARD = 32;
CBANK_ARENA(tables, 2 * MOST_BYTES);
__constant__ unsigned neighbour = 77;

struct Odd { unsigned char bytes[3]; };
struct Large { unsigned words[25]; };

template <class T> __host__ __device__ unsigned fold(unsigned digest, const T element) {
  unsigned char bytes[sizeof(T)];
  memcpy(bytes, &element, sizeof(T));
  for (unsigned char byte : bytes) digest = digest * 31 + byte;
  return digest;
}

template <class T> __global__ void read(cbank::view<T, tables> table, unsigned shift, unsigned expected, unsigned *wrong) {
  __shared__ __align__(16) unsigned char room[MOST_BYTES + 2 * GUARD];
  const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z), size = table.size();
  unsigned char *end = room + shift + size * sizeof(T);
  if (thread == 0) *end = 0xEE;
  const T *staged = table.stage(reinterpret_cast<T *>(room + shift));

  unsigned uniform = 0, swept = 0, shared = 0;
  bool gathers = true;
  table.for_each([&](const T &element) { swept = fold(swept, element); });
  for (unsigned index = 0; index < size; index++) {
    uniform = fold(uniform, table[index]);
    shared = fold(shared, staged[index]);
    const unsigned own = (index + 7 * thread) % size;
    gathers &= fold(0, table.gather(own)) == fold(0, staged[own]);
  }
  const unsigned faults = (uniform != expected) | (swept != expected) << 1 | (shared != expected) << 2 | !gathers << 3 |
                          (*end != 0xEE) << 4 | (neighbour != 77) << 5;
  if (faults) *wrong = faults;
}

template <class T> void check(const cbank::arena<decltype(tables)> &arena, unsigned *wrong) {
  static std::mt19937 random(1);
  const dim3 blocks[] = {{1}, {7}, {33, 3}, {5, 4, 3}, {256}};
  for (unsigned bytes : {0u, 1u, 15u, 16u, 100u, 256u, 300u, 320u, 321u, 1030u, MOST_BYTES}) {
    std::vector<T> values(bytes / sizeof(T));
    for (size_t at = 0; at < values.size() * sizeof(T); at++) reinterpret_cast<char *>(values.data())[at] = random();
    unsigned expected = 0;
    for (const T &value : values) expected = fold(expected, value);

    const cbank::table<T> table(values);
    const cbank::table<char> other(std::vector<char>(random() % MOST_BYTES));
    const cbank::binding bound(arena, nullptr, other, table);
    for (const dim3 &block : blocks) {
      read<T><<<2, block>>>(bound.view(table), random() % (GUARD / alignof(T)) * alignof(T), expected, wrong);
    }
  }
  CUDA(cudaGetLastError());
  CUDA(cudaDeviceSynchronize());
  if (*wrong) printf("WRONG: faults %#x with elements of %zu bytes\n", *wrong, sizeof(T)), exit(1);
}

int main() {
  const cbank::arena arena(tables);
  unsigned *wrong = shared_with_host<unsigned>(1);
  check<unsigned char>(arena, wrong);
  check<Odd>(arena, wrong);
  check<unsigned>(arena, wrong);
  check<uint3>(arena, wrong);
  check<uint4>(arena, wrong);
  check<Large>(arena, wrong);
  puts("ok");
}
