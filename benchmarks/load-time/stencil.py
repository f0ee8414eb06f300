"""A periodic blur whose sizes are arguments: `stencil.py cupy|numba [by-hand]`. `by-hand` compiles them in."""

import sys
from pathlib import Path
from typing import Any

import numpy

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))
from cbank.example import report

WIDTH, HEIGHT, RADIUS, THREADS = 4000, 3000, 2, 256
BLOCKS = -(-WIDTH * HEIGHT // THREADS)
SIZES = tuple(map(numpy.int32, (WIDTH, HEIGHT, RADIUS)))
PIXELS = numpy.random.default_rng(1).random(WIDTH * HEIGHT, dtype=numpy.float32)
IS_BY_HAND = sys.argv[2:] == ["by-hand"]

SOURCE = f"""
extern "C" __global__ void blur(const float *in, float *out, int width, int height, int radius) {{
  {f"width = {WIDTH}, height = {HEIGHT}, radius = {RADIUS};" if IS_BY_HAND else ""}
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= width * height) return;
  float sum = 0;
  for (int dy = -radius; dy <= radius; dy++)
    for (int dx = -radius; dx <= radius; dx++)
      sum += in[(i / width + dy + height) % height * width + (i % width + dx + width) % width];
  out[i] = sum;
}}
"""


def with_cupy() -> None:
    import cupy

    pixels, out, kernel = cupy.asarray(PIXELS), cupy.empty(PIXELS.shape, "f"), cupy.RawKernel(SOURCE, "blur")
    report(lambda: kernel((BLOCKS,), (THREADS,), (pixels, out, *SIZES)), cupy.cuda.Device().synchronize, out.get)


def with_numba() -> None:
    vars(numpy).setdefault("row_stack", numpy.vstack)
    from numba import cuda, float32

    def blur(pixels: Any, out: Any, width: int, height: int, radius: int) -> None:
        if IS_BY_HAND:
            width, height, radius = WIDTH, HEIGHT, RADIUS
        i = cuda.grid(1)
        if i < width * height:
            total = float32(0)
            for dy in range(-radius, radius + 1):
                for dx in range(-radius, radius + 1):
                    total += pixels[(i // width + dy + height) % height * width + (i % width + dx + width) % width]
            out[i] = total

    pixels, out, kernel = cuda.to_device(PIXELS), cuda.device_array_like(PIXELS), cuda.jit(blur)[BLOCKS, THREADS]
    report(lambda: kernel(pixels, out, *SIZES), cuda.synchronize, out.copy_to_host)


{"cupy": with_cupy, "numba": with_numba}[sys.argv[1]]()
