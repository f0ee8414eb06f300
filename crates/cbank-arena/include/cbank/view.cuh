// The device's side of cbank's dynamic constant memory. It includes nothing, so NVRTC can compile it.
#ifndef CBANK_VIEW_CUH
#define CBANK_VIEW_CUH

// Each file that declared an arena would get its own copy, and the host would fill only one. So the linker refuses.
#ifdef __CUDACC_RTC__
#define CBANK_IN_ONE_FILE(name)
#else
#define CBANK_IN_ONE_FILE(name) [[maybe_unused]] extern const char name##_must_be_declared_in_one_file = 0;
#endif

// Sets aside `size` bytes of this module's constant bank, as the __constant__ variable `name`.
// The variable has a type of its own, through which a view finds it at compile time, and a marker for `cbank watch`.
#define CBANK_ARENA(name, size)                                                                                        \
  struct name##_arena {                                                                                                \
    alignas(::cbank::granule) unsigned char bytes[(size)];                                                             \
    static __device__ __forceinline__ const unsigned char *start();                                                    \
  };                                                                                                                   \
  __constant__ name##_arena name;                                                                                      \
  [[maybe_unused]] __device__ char name##_is_a_cbank_arena;                                                            \
  CBANK_IN_ONE_FILE(name)                                                                                              \
  __device__ __forceinline__ const unsigned char *name##_arena::start() { return (name).bytes; }                       \
  static_assert((size) > 0 && (size) <= 65536, "an arena holds 1 to 65,536 bytes")

namespace cbank {

// A table starts at a multiple of this many bytes, and takes up a multiple of it.
inline constexpr unsigned granule = 16;

// A kernel's parameter that stands for a table of T in an arena. No read checks its index.
template <class T, class Storage> class basic_view {
  static_assert(__is_trivially_copyable(T), "a table's elements are copied as bytes");
  static_assert(alignof(T) <= granule, "a table is aligned to only 16 bytes");

public:
  // The number of elements.
  [[nodiscard]] __host__ __device__ unsigned size() const { return size_; }

  // A read from the constant bank, for an index that is the same in all lanes of the warp.
  __device__ __forceinline__ const T &operator[](unsigned index) const { return in_bank()[index]; }

  // A read through the data cache, for an index that differs between lanes.
  [[nodiscard]] __device__ __forceinline__ T gather(unsigned index) const { return cached()[index]; }

  // Calls `visit` with each element in order, without falling off the sweep cliff.
  template <class Visit> __device__ __forceinline__ void for_each(Visit &&visit) const {
    sweep_bank(visit);
    sweep_cached(visit);
  }

  // Copies the table to `shared`, which has room for size() elements, and returns `shared`.
  // It holds barriers, so every thread of the block must call it.
  __device__ __forceinline__ T *stage(T *shared) const {
    // Slower threads may still be reading what the buffer held before.
    __syncthreads();
    const auto address = reinterpret_cast<size_t>(shared);
    unsigned done = 0;
    if (address % granule == 0) {
      done = copy_together<granule>(shared, done);
    }
    if (address % 4 == 0) {
      done = copy_together<4>(shared, done);
    }
    copy_together<1>(shared, done);
    __syncthreads();
    return shared;
  }

private:
  using size_t = decltype(sizeof(0));

  [[nodiscard]] __device__ __forceinline__ const T *in_bank() const {
    return reinterpret_cast<const T *>(Storage::start() + size_t{granule_} * granule);
  }

  // The same bytes at a generic address. Assembly keeps the compiler from folding it back into the bank.
  [[nodiscard]] __device__ __forceinline__ const T *cached() const {
    const unsigned char *start = nullptr;
    asm("cvta.const.u64 %0, %1;" : "=l"(start) : "l"(__cvta_generic_to_constant(Storage::start())));
    return reinterpret_cast<const T *>(start + size_t{cached_granule_} * granule);
  }

  // The fewest elements that fill whole granules, and so can be read 16 bytes at a time.
  static constexpr unsigned lowest_bit = sizeof(T) & (0 - sizeof(T));
  static constexpr unsigned per_group = lowest_bit < granule ? granule / lowest_bit : 1;
  static constexpr unsigned per_iteration = sizeof(T) <= 4 ? 16 : per_group;
  // Measured: fewer hide too little latency under light work, and more slow heavy work down.
  static constexpr int groups_in_flight = per_group <= 4 ? 3 : 1;

  // For many other shapes of this loop ptxas picks per-lane reads, which take twice as long. A test pins this one.
  template <class Visit> __device__ __forceinline__ void sweep_bank(Visit &visit) const {
    const T *elements = in_bank();
#pragma unroll 1
    for (int left = most_swept_in_bank_ / per_iteration; left > 0; left--, elements += per_iteration) {
#pragma unroll
      for (unsigned index = 0; index < per_iteration; index++) {
        visit(elements[index]);
      }
    }
  }

  template <class Visit> __device__ __forceinline__ void sweep_cached(Visit &visit) const {
    struct alignas(granule) group {
      T elements[per_group];
    };
    const T *elements = cached();
    unsigned done = most_swept_in_bank_ / per_iteration * per_iteration;
    // A larger group would cost more in registers than its wide loads save.
    if constexpr (sizeof(group) <= 80) {
      const auto *groups = reinterpret_cast<const group *>(elements + done);
      const int count = (size_ - done) / per_group;
#pragma unroll groups_in_flight
      for (int index = 0; index < count; index++) {
        const group loaded = groups[index];
#pragma unroll
        for (const T &element : loaded.elements) {
          visit(element);
        }
      }
      done = size_ / per_group * per_group;
    }
#pragma unroll 1
    for (; done < size_; done++) {
      visit(elements[done]);
    }
  }

  // The block copies the whole pieces of `Width` bytes from byte `from` on, and returns where they end.
  template <unsigned Width> __device__ __forceinline__ unsigned copy_together(void *shared, unsigned from) const {
    struct alignas(Width) piece {
      unsigned char bytes[Width];
    };
    const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
    const unsigned pieces = size_ * sizeof(T) / Width;
    const auto *source = reinterpret_cast<const piece *>(cached());
    for (unsigned index = from / Width + thread; index < pieces; index += threads) {
      static_cast<piece *>(shared)[index] = source[index];
    }
    return pieces * Width;
  }

  // The host fills these in. Counting in granules shows the compiler the table's alignment.
  unsigned granule_ = 0;
  // A second copy of the offset. If the cached reads shared the first, ptxas would keep it in a per-lane register.
  unsigned cached_granule_ = 0;
  unsigned size_ = 0;
  // The leading elements that a loop can read from the bank and stay off the cliff.
  unsigned most_swept_in_bank_ = 0;
};

template <class Storage> __host__ __device__ Storage storage_of(const Storage &);

// `view<float, tables>` is a table of floats in CBANK_ARENA(tables, ...).
template <class T, auto &Arena> using view = basic_view<T, decltype(storage_of(Arena))>;

} // namespace cbank

#endif
