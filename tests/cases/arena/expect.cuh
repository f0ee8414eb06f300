// What the arena's cases share. Each prints "ok", or what went wrong.
#pragma once
#include <cbank/arena.cuh>
#include <cstdio>
#include <cstdlib>

#define EXPECT(...) ((__VA_ARGS__) ? void() : (printf("WRONG at line %d: %s\n", __LINE__, #__VA_ARGS__), exit(1)))
#define CUDA(...) EXPECT((__VA_ARGS__) == cudaSuccess)

// Zeros that both the host and the GPU can reach.
template <class T> T *shared_with_host(size_t count) {
  T *memory = nullptr;
  CUDA(cudaMallocHost(&memory, count * sizeof(T)));
  memset(memory, 0, count * sizeof(T));
  return memory;
}
