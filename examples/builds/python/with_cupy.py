"""Compiles a kernel at run time, passes its PTX through cbank, and checks it."""

import subprocess
import tempfile

import cupy
from cupy.cuda import nvrtc

SOURCE = """
__constant__ unsigned table[256];
extern "C" __global__ void lookup(unsigned *words) {
  words[threadIdx.x] = table[words[threadIdx.x] & 255];
}
"""


def optimized_module(source: str) -> cupy.RawModule:
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    nvrtc.compileProgram(program, [f"-arch=compute_{cupy.cuda.Device().compute_capability}"])
    ptx = nvrtc.getPTX(program)
    nvrtc.destroyProgram(program)
    with tempfile.NamedTemporaryFile(suffix=".ptx") as fast:
        subprocess.run(["cbank", "optimize", "/dev/stdin", "-o", fast.name], input=ptx, check=True)
        module = cupy.RawModule(path=fast.name)
        module.compile()  # CuPy would otherwise read the file later, when it is gone.
    return module


module = optimized_module(SOURCE)
entries = cupy.arange(256, dtype=cupy.uint32) ** 2
cupy.ndarray(256, cupy.uint32, module.get_global("table"))[:] = entries
words = cupy.arange(256, dtype=cupy.uint32) * 77
expected = entries[words & 255]
module.get_function("lookup")((1,), (256,), (words,))
assert (words == expected).all()
print("PASSED")
