"""Prints the PTX that Numba makes of a kernel with two constant arrays. It needs no GPU."""

import numpy
from numba import cuda, int32, uint32, void

BYTES = numpy.arange(256, dtype=numpy.uint8)[::-1].copy()
KEYS = numpy.arange(16, dtype=numpy.uint32) * 77


def substitute(words, step):
    substitution = cuda.const.array_like(BYTES)
    keys = cuda.const.array_like(KEYS)
    i = cuda.grid(1)
    words[i] = substitution[words[i] & 255] ^ keys[step]


ptx, _ = cuda.compile_ptx(substitute, void(uint32[::1], int32), cc=(9, 0))
print(ptx)
