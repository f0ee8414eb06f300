// Constant memory that is allocated, updated and freed at run time, for CUDA C++17. Failures throw cbank::error.
#ifndef CBANK_ARENA_CUH
#define CBANK_ARENA_CUH

#include <cbank/arena.h>
#include <cbank/view.cuh>

#include <cuda_runtime.h>

#include <array>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

namespace cbank {

class error : public std::runtime_error {
public:
  error(cbank_status status, const char *message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] cbank_status status() const noexcept { return status_; }

private:
  cbank_status status_;
};

namespace detail {

inline void check(cbank_status status) {
  if (status != CBANK_OK) {
    throw error(status, cbank_last_error());
  }
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw error(CBANK_CUDA_ERROR, cudaGetErrorString(status));
  }
}

template <auto Destroy> struct deleter {
  template <class T> void operator()(T *handle) const noexcept { Destroy(handle); }
};
template <class T, auto Destroy> using owner = std::unique_ptr<T, deleter<Destroy>>;

// Calls a function of the C ABI whose last parameter receives a new handle.
template <class T, class Create, class... Arguments> T *create(Create function, Arguments... arguments) {
  T *handle = nullptr;
  check(function(arguments..., &handle));
  return handle;
}

template <class View, class Get, class Holder> View view_of(Get get, const Holder *holder, const cbank_table *table) {
  static_assert(sizeof(View) == sizeof(cbank_view));
  cbank_view bytes{};
  check(get(holder, table, &bytes));
  View view;
  std::memcpy(static_cast<void *>(&view), &bytes, sizeof view);
  return view;
}

inline const char *locate(const void *symbol, void **address, size_t *size) noexcept {
  cudaError_t status = cudaGetSymbolAddress(address, symbol);
  if (status == cudaSuccess) {
    status = cudaGetSymbolSize(size, symbol);
  }
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

} // namespace detail

// A table of any element type, so that one launch can mix them.
class any_table {
public:
  // The number of elements.
  [[nodiscard]] size_t size() const noexcept { return handle_ ? size_ : 0; }
  [[nodiscard]] cbank_table *native_handle() const noexcept { return handle_.get(); }

protected:
  any_table(const void *values, size_t count, size_t element_size)
      : handle_(detail::create<cbank_table>(cbank_table_create, values, count, element_size)), size_(count) {}

private:
  detail::owner<cbank_table, cbank_table_destroy> handle_;
  size_t size_;
};

// Values for kernels to read. It lives on the host, belongs to no arena or device, and may be shared by threads.
template <class T> class table : public any_table {
  static_assert(std::is_trivially_copyable_v<T>, "a table's elements are copied as bytes");

  template <class Range>
  using if_contiguous = std::enable_if_t<std::is_same_v<decltype(std::data(std::declval<const Range &>())), const T *>>;

public:
  table(const T *values, size_t count) : any_table(values, count, sizeof(T)) {}
  table(std::initializer_list<T> values) : table(values.begin(), values.size()) {}
  template <class Range, class = if_contiguous<Range>>
  explicit table(const Range &values) : table(std::data(values), std::size(values)) {}

  // Overwrites the elements from `start` on, for the bindings that begin from now on.
  void update(size_t start, const T *values, size_t count) {
    detail::check(cbank_table_update(native_handle(), start, values, count));
  }
  void update(size_t start, std::initializer_list<T> values) { update(start, values.begin(), values.size()); }
  template <class Range, class = if_contiguous<Range>> void update(size_t start, const Range &values) {
    update(start, std::data(values), std::size(values));
  }
};

// The variable that CBANK_ARENA declared, on every device. Threads may share it, and all that are made of one
// variable are one arena. Destroying the last of them waits for the arena's launches.
template <class Storage> class arena {
public:
  explicit arena(const Storage &variable)
      : handle_(detail::create<cbank_arena>(cbank_arena_create, detail::locate, &variable)) {}
  [[nodiscard]] cbank_arena *native_handle() const noexcept { return handle_.get(); }

private:
  detail::owner<cbank_arena, cbank_arena_destroy> handle_;
};

// For a number of tables that is known only at run time.
using table_list = std::vector<const any_table *>;

// Files of one program may differ in what stream 0 means, so whatever takes a stream has a name for each meaning.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define CBANK_STREAMS per_thread_streams
#define CBANK_STREAM_0 cudaStreamPerThread
#else
#define CBANK_STREAMS legacy_streams
#define CBANK_STREAM_0 cudaStreamLegacy
#endif

namespace detail {
inline namespace CBANK_STREAMS {

inline cudaStream_t resolve(cudaStream_t stream) { return stream != nullptr ? stream : CBANK_STREAM_0; }

// Calls cbank_bind or cbank_pin.
template <class Result, class Call, class... T>
Result *bring_in(Call call, const cbank_arena *arena, cudaStream_t stream, const table<T> &...tables) {
  const std::array<const cbank_table *, sizeof...(T)> handles{tables.native_handle()...};
  return create<Result>(call, arena, resolve(stream), handles.data(), handles.size());
}

template <class Result, class Call>
Result *bring_in(Call call, const cbank_arena *arena, cudaStream_t stream, const table_list &tables) {
  std::vector<const cbank_table *> handles;
  handles.reserve(tables.size());
  for (const any_table *table : tables) {
    handles.push_back(table != nullptr ? table->native_handle() : nullptr);
  }
  return create<Result>(call, arena, resolve(stream), handles.data(), handles.size());
}

} // namespace CBANK_STREAMS
} // namespace detail

inline namespace CBANK_STREAMS {

// Copies of some tables that stay in the current device's bank, with the values that they have now.
// It is for a graph that you capture and replay yourself. Make it before the capture begins.
template <class Storage> class snapshot {
public:
  template <class... Tables>
  snapshot(const arena<Storage> &arena, cudaStream_t stream, const Tables &...tables)
      : handle_(detail::bring_in<cbank_snapshot>(cbank_pin, arena.native_handle(), stream, tables...)) {}

  template <class T> [[nodiscard]] basic_view<T, Storage> view(const table<T> &table) const {
    return detail::view_of<basic_view<T, Storage>>(cbank_snapshot_view, handle_.get(), table.native_handle());
  }
  [[nodiscard]] cbank_snapshot *native_handle() const noexcept { return handle_.get(); }

private:
  detail::owner<cbank_snapshot, cbank_snapshot_destroy> handle_;
};

// The scope in which launches on one stream may read some tables. Keep it short: other threads wait to bind.
template <class Storage> class binding {
public:
  template <class... Tables>
  binding(const arena<Storage> &arena, cudaStream_t stream, const Tables &...tables)
      : handle_(detail::bring_in<cbank_binding>(cbank_bind, arena.native_handle(), stream, tables...)) {}

  // The scope in which to launch a graph that reads `pinned`.
  binding(const snapshot<Storage> &pinned, cudaStream_t stream)
      : handle_(detail::create<cbank_binding>(cbank_snapshot_bind, pinned.native_handle(), detail::resolve(stream))) {}

  binding(const binding &) = delete;
  binding(binding &&) = delete;
  binding &operator=(const binding &) = delete;
  binding &operator=(binding &&) = delete;
  // It can fail only with a stream or a context that is broken, which their next use reports.
  ~binding() { cbank_unbind(handle_); }

  // The kernel's argument for one of the bound tables.
  template <class T> [[nodiscard]] basic_view<T, Storage> view(const table<T> &table) const {
    return detail::view_of<basic_view<T, Storage>>(cbank_binding_view, handle_, table.native_handle());
  }

private:
  cbank_binding *handle_ = nullptr;
};

// A captured graph, and the snapshot that it reads.
template <class Storage> class graph {
public:
  // Captures what `record(pinned)` enqueues on `stream`.
  template <class Record>
  graph(snapshot<Storage> pinned, cudaStream_t stream, Record record) : pinned_(std::move(pinned)) {
    detail::check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    cudaGraph_t captured = nullptr;
    try {
      record(std::as_const(pinned_));
    } catch (...) {
      // The stream is of no use until its capture ends.
      if (cudaStreamEndCapture(stream, &captured) == cudaSuccess) {
        cudaGraphDestroy(captured);
      }
      throw;
    }
    detail::check(cudaStreamEndCapture(stream, &captured));
    cudaGraphExec_t executable = nullptr;
    const cudaError_t status = cudaGraphInstantiateWithFlags(&executable, captured, 0);
    cudaGraphDestroy(captured);
    detail::check(status);
    executable_.reset(executable);
  }

  // Replays it on any stream of its device, which must be current.
  void launch(cudaStream_t stream) const {
    const binding<Storage> bound(pinned_, stream);
    detail::check(cudaGraphLaunch(executable_.get(), stream));
  }

private:
  snapshot<Storage> pinned_;
  detail::owner<CUgraphExec_st, cudaGraphExecDestroy> executable_;
};

} // namespace CBANK_STREAMS
} // namespace cbank

#undef CBANK_STREAMS
#undef CBANK_STREAM_0

#endif
