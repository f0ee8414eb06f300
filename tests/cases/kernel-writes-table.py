# Kind: CuPy assigns an array of another type to a constant, which one of its own kernels does. There is no PTX.
# The argument `fixed` uploads from the host, and waits.
# Right behaviour:
#  - watch: racing-upload, and no finding once it is fixed.
# Expected on a GPU: "ok", which says only that no call failed.
import sys

import cupy
import numpy

module = cupy.RawModule(code='__constant__ float gain[4]; extern "C" __global__ void scale(float *y) { *y = gain[threadIdx.x]; }')
gain = cupy.ndarray(4, "f", module.get_global("gain"))
out, values = cupy.zeros(1, "f"), cupy.ones(4, "d")
first, second = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
cupy.cuda.Device().synchronize()
with first:
    if sys.argv[1:] == ["fixed"]:
        gain.set(numpy.ones(4, "f"))
        first.synchronize()
    else:
        gain[:] = values
with second:
    module.get_function("scale")((1,), (1,), (out,))
cupy.cuda.Device().synchronize()
print("ok")
