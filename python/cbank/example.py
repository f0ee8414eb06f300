"""Times a kernel in which each lane reads its own entry of a constant table. It needs CuPy or Numba.

    python -m cbank.example
    cbank run -- python -m cbank.example
"""

import importlib.util
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any

import numpy

BLOCKS, THREADS, ROUNDS = 8192, 256, 128
TABLE = numpy.random.default_rng(1).permutation(256).astype(numpy.uint8)
WORDS = numpy.random.default_rng(2).integers(1 << 32, size=BLOCKS * THREADS, dtype=numpy.uint32)

SOURCE = f"""
__constant__ unsigned char table[256] = {{{", ".join(map(str, TABLE))}}};

__device__ unsigned scrambled(unsigned word, int rounds) {{
  for (int round = 0; round < rounds; round++)
    word = table[word >> 24] | table[word & 255] << 8 | table[word >> 8 & 255] << 16 | table[word >> 16 & 255] << 24;
  return word;
}}

extern "C" __global__ void substitute(unsigned *words, int rounds) {{
  unsigned &word = words[blockIdx.x * blockDim.x + threadIdx.x];
  word = scrambled(word, rounds);
}}
"""


def report(launch: Callable[[], Any], wait: Callable[[], Any], result: Callable[[], Any]) -> None:
    """Prints the median of 9 batches of launches after a warm-up, and a checksum of the result."""
    batch, times = 10, []
    for _ in range(10):
        start = time.perf_counter()
        for _ in range(batch):
            launch()
        wait()
        times.append((time.perf_counter() - start) / batch)
    print(f"TIME_MS {sorted(times[1:])[4] * 1e3:.4f}")
    print(f"CHECKSUM {zlib.crc32(result().tobytes()):08x}")


def with_cupy() -> None:
    import cupy

    words, kernel = cupy.asarray(WORDS), cupy.RawKernel(SOURCE, "substitute")
    arguments = (words, numpy.int32(ROUNDS))
    report(lambda: kernel((BLOCKS,), (THREADS,), arguments), cupy.cuda.Device().synchronize, words.get)


def with_numba(**options: Any) -> None:
    # numba-cuda 0.30 uses this name, which NumPy 2.5 has dropped.
    vars(numpy).setdefault("row_stack", numpy.vstack)
    from numba import cuda, uint32

    # Numba puts an array that a kernel captures in constant memory.
    def substitute(words: Any, rounds: int) -> None:
        word = words[cuda.grid(1)]
        for _ in range(rounds):
            low = TABLE[word >> 24 & 255] | TABLE[word & 255] << 8
            word = uint32(low | TABLE[word >> 8 & 255] << 16 | TABLE[word >> 16 & 255] << 24)
        words[cuda.grid(1)] = word

    words, kernel = cuda.to_device(WORDS), cuda.jit(substitute, **options)[BLOCKS, THREADS]
    report(lambda: kernel(words, ROUNDS), cuda.synchronize, words.copy_to_host)


if __name__ == "__main__":
    if importlib.util.find_spec("cupy"):
        with_cupy()
    elif importlib.util.find_spec("numba"):
        with_numba()
    else:
        sys.exit("this example needs CuPy or Numba")
