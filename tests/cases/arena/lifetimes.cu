// Kind: tables, graphs, streams, threads and contexts that come and go, through the C++ header.
// Right behaviour: every launch reads its own values, and every misuse throws an error that names it.
// Expected on a GPU: "ok".
#include "expect.cuh"
#include <string>
#include <thread>

CBANK_ARENA(tables, 65536);
using Arena = cbank::arena<decltype(tables)>;

// It dawdles before it reads, so that an upload that failed to wait would show.
template <class T> __global__ void last(cbank::view<T, tables> table, T *out) {
  for (const long long start = clock64(); clock64() - start < 50000;) {}
  *out = table.gather(table.size() - 1);
}

template <class T> void launch(const Arena &arena, cudaStream_t stream, const cbank::table<T> &table, T *out) {
  const cbank::binding bound(arena, stream, table);
  last<T><<<1, 1, 0, stream>>>(bound.view(table), out);
}

template <class Call> bool fails(cbank_status status, const char *words, Call call) {
  try {
    call();
  } catch (const cbank::error &error) {
    return error.status() == status && std::string(error.what()).find(words) != std::string::npos;
  }
  return false;
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

void streams_and_tables_end_before_their_launches(const Arena &arena) {
  int *ints = shared_with_host<int>(50);
  float *floats = shared_with_host<float>(50);
  for (int round = 0; round < 50; round++) {
    cudaStream_t first = new_stream(), second = new_stream();
    launch(arena, first, cbank::table<int>(std::vector<int>(16384, round)), ints + round);
    CUDA(cudaStreamDestroy(first));
    launch(arena, second, cbank::table<float>(std::vector<float>(16384, round + 0.5f)), floats + round);
    CUDA(cudaStreamDestroy(second));
  }
  CUDA(cudaDeviceSynchronize());
  for (int round = 0; round < 50; round++) EXPECT(ints[round] == round && floats[round] == round + 0.5f);
}

void threads_use_stream_0_and_their_own_handles() {
  int *out = shared_with_host<int>(400);
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 4; thread++) {
    threads.emplace_back([=] {
      const Arena own(tables);
      cbank::table<int> table(std::vector<int>(6000));
      for (int at = 100 * thread; at < 100 * thread + 100; at++) {
        table.update(5999, {at});
        launch(own, nullptr, table, out + at);
      }
    });
  }
  for (std::thread &thread : threads) thread.join();
  CUDA(cudaDeviceSynchronize());
  for (int at = 0; at < 400; at++) EXPECT(out[at] == at);
}

void a_graph_keeps_its_values(const Arena &arena) {
  int *out = shared_with_host<int>(2);
  cudaStream_t stream = new_stream();
  cbank::table<int> table{1, 2};
  const cbank::table<int> whole(std::vector<int>(16384, 9));
  {
    const cbank::graph graph(cbank::snapshot(arena, stream, table), stream, [&](const auto &pinned) {
      EXPECT(fails(CBANK_INVALID_STATE, "captured", [&] { launch(arena, stream, table, out); }));
      last<int><<<1, 1, 0, stream>>>(pinned.view(table), out);
    });
    table.update(1, {3});
    launch(arena, stream, table, out + 1);
    std::thread([&] { graph.launch(nullptr); }).join();
    EXPECT(fails(CBANK_DOES_NOT_FIT, "16 pinned bytes", [&] { launch(arena, stream, whole, out); }));
    CUDA(cudaDeviceSynchronize());
    EXPECT(out[0] == 2 && out[1] == 3);
    out[0] = 0;
    graph.launch(new_stream());
  }
  launch(arena, stream, whole, out + 1);
  CUDA(cudaDeviceSynchronize());
  EXPECT(out[0] == 2 && out[1] == 9);
}

void misuse_is_named(const Arena &arena) {
  cbank::table<int> table{1}, other{2}, large(std::vector<int>(16384));
  EXPECT(fails(CBANK_DOES_NOT_FIT, "[65536, 4]", [&] { cbank::binding(arena, nullptr, cbank::table_list{&table, &large}); }));
  const cbank::binding bound(arena, nullptr, table, table);
  EXPECT(fails(CBANK_INVALID_STATE, "already", [&] { cbank::binding(arena, nullptr, other); }));
  EXPECT(fails(CBANK_INVALID_STATE, "update, then bind", [&] { table.update(0, {5}); }));
  EXPECT(fails(CBANK_INVALID_ARGUMENT, "not one of", [&] { (void)bound.view(other); }));
}

void a_new_context_gets_the_table_again(const Arena &arena) {
  const cbank::table<int> table{42};
  for (int round = 0; round < 2; round++) {
    int *out = shared_with_host<int>(1);
    launch(arena, nullptr, table, out);
    CUDA(cudaDeviceSynchronize());
    EXPECT(*out == 42);
    CUDA(cudaDeviceReset());
  }
}

// It is destroyed after the runtime has shut down.
const Arena arena(tables);

int main() {
  streams_and_tables_end_before_their_launches(arena);
  threads_use_stream_0_and_their_own_handles();
  a_graph_keeps_its_values(arena);
  misuse_is_named(arena);
  a_new_context_gets_the_table_again(arena);
  misuse_is_named(arena);
  puts("ok");
}
