// Evaluates a polynomial whose coefficients change between launches. Prints 11, then 14.
#include <cbank/arena.cuh>
#include <cstdio>

CBANK_ARENA(tables, 4096);

__global__ void evaluate(cbank::view<float, tables> coefficients, float x) {
  float sum = 0;
  coefficients.for_each([&](float coefficient) { sum = sum * x + coefficient; });
  printf("%g\n", sum);
}

int main() try {
  const cbank::arena arena(tables);
  cbank::table<float> coefficients{1, 2, 0};
  for (const float constant : {3.0F, 6.0F}) {
    coefficients.update(2, {constant});
    const cbank::binding bound(arena, cudaStreamPerThread, coefficients);
    evaluate<<<1, 1, 0, cudaStreamPerThread>>>(bound.view(coefficients), 2);
  }
  return cudaStreamSynchronize(cudaStreamPerThread) == cudaSuccess ? 0 : 1;
} catch (const cbank::error &error) {
  fprintf(stderr, "%s\n", error.what());
  return 1;
}
