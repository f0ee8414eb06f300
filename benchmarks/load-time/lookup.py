"""The kernel of the bundled example, through each way that Python has to compile one: `lookup.py WAY`."""

import sys
from pathlib import Path
from typing import Any

import numpy

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))
from cbank.example import (
    BLOCKS,
    ROUNDS,
    SOURCE,
    THREADS,
    WORDS,
    report,
    with_cupy,
    with_numba,
)

HELPERS = SOURCE.split('extern "C"')[0]


def report_module(module: Any) -> None:
    import cupy

    words, kernel = cupy.asarray(WORDS), module.get_function("substitute")
    arguments = (words, numpy.int32(ROUNDS))
    report(lambda: kernel((BLOCKS,), (THREADS,), arguments), cupy.cuda.Device().synchronize, words.get)


def cupy_module(**options: Any) -> None:
    import cupy

    report_module(cupy.RawModule(code=SOURCE, **options))


def driver_link() -> None:
    import cupy
    from cuda.core import Program

    cupy.cuda.Device().synchronize()
    link, module = cupy.cuda.function.LinkState(), cupy.cuda.function.Module()
    link.add_ptr_data(Program(SOURCE, "c++").compile("ptx").code, "substitute.ptx")
    module.load(link.complete())
    report_module(module)


def cupy_elementwise() -> None:
    import cupy

    words = cupy.asarray(WORDS)
    kernel = cupy.ElementwiseKernel("int32 rounds", "uint32 word", "word = scrambled(word, rounds)", preamble=HELPERS)
    report(lambda: kernel(ROUNDS, words), cupy.cuda.Device().synchronize, words.get)


def cuda_core(*, is_linked: bool = False) -> None:
    import cupy
    from cuda.core import (
        Device,
        LaunchConfig,
        Linker,
        LinkerOptions,
        Program,
        ProgramOptions,
        launch,
    )

    device = Device()
    device.set_current()
    arch = f"sm_{device.arch}"
    if is_linked:
        options = ProgramOptions(arch=arch, relocatable_device_code=True)
        units = [Program(it, "c++", options).compile("ptx") for it in (SOURCE, "__global__ void other() {}")]
        code = Linker(*units, options=LinkerOptions(arch=arch)).link("cubin")
    else:
        code = Program(SOURCE, "c++", ProgramOptions(arch=arch)).compile("cubin")
    words, kernel, stream = cupy.asarray(WORDS), code.get_kernel("substitute"), device.create_stream()
    device.sync()
    shape = LaunchConfig(grid=BLOCKS, block=THREADS)
    report(lambda: launch(stream, shape, kernel, words.data.ptr, numpy.int32(ROUNDS)), stream.sync, words.get)


def pytorch() -> None:
    import torch

    words, kernel = torch.from_numpy(WORDS.view(numpy.int32)).cuda(), torch.cuda._compile_kernel(SOURCE, "substitute")
    grid, block = (BLOCKS, 1, 1), (THREADS, 1, 1)
    report(lambda: kernel(grid, block, [words, ROUNDS]), torch.cuda.synchronize, lambda: words.cpu().numpy())


def jiterator() -> None:
    import torch

    # The jiterator wants a template first, and takes the last one for the kernel.
    first = "template <typename T> T same(T word) { return word; }"
    code = f"{first} {HELPERS} template <typename T> T substitute(T word) {{ return scrambled(word, {ROUNDS}); }}"
    words, kernel = torch.from_numpy(WORDS.view(numpy.int32)).cuda(), torch.cuda.jiterator._create_jit_fn(code)
    report(lambda: words.copy_(kernel(words)), torch.cuda.synchronize, lambda: words.cpu().numpy())


WAYS = {
    "cupy": with_cupy,
    "cupy-module": cupy_module,
    "cupy-linked": lambda: cupy_module(options=("-dc",)),
    "cupy-elementwise": cupy_elementwise,
    "numba": with_numba,
    "numba-without-lto": lambda: with_numba(lto=False),
    "cuda-core": cuda_core,
    "cuda-core-linked": lambda: cuda_core(is_linked=True),
    "driver-link": driver_link,
    "pytorch": pytorch,
    "jiterator": jiterator,
}
WAYS[sys.argv[1]]()
