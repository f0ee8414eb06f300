"""Compiles kernel.cu at run time as the frameworks do, and loads it: `compile.py LIBRARY_FOLDER WAY [OPTION...]`.

The cubin is also left in made.cubin, which stands for a framework's own cache.
"""

import ctypes
import sys
from pathlib import Path

folder, way, *options = sys.argv[1:]
ctypes.CDLL(f"{folder}/libnvrtc-builtins.so.13.0")
nvrtc, linker = (ctypes.CDLL(f"{folder}/lib{name}.so.13") for name in ("nvrtc", "nvJitLink"))
CUBIN, PTX, LTO_IR = 1, 2, 3
FILES = {".ptx": PTX, ".fatbin": 4, ".a": 6}


def call(library, name, *arguments):
    assert library[name](*arguments) == 0, name


def counted(words):
    return len(words), (ctypes.c_char_p * len(words))(*(word.encode() for word in words))


def fetch(library, name, handle, version=""):
    size = ctypes.c_size_t()
    call(library, f"{name}Size{version}", handle, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    call(library, name + version, handle, buffer)
    return buffer.raw


def compile_to(form, flags, source=None):
    program, source = ctypes.c_void_p(), source or Path("kernel.cu").read_bytes()
    call(nvrtc, "nvrtcCreateProgram", ctypes.byref(program), source, b"kernel.cu", 0, None, None)
    call(nvrtc, "nvrtcCompileProgram", program, *counted([*flags, "--no-cache"]))
    return fetch(nvrtc, f"nvrtcGet{form}", program)


def link(flags, inputs):
    handle = ctypes.c_void_p()
    call(linker, "__nvJitLinkCreate_13_0", ctypes.byref(handle), *counted(["-arch=sm_90", "-no-cache", *flags]))
    for kind, data in inputs:
        call(linker, "nvJitLinkAddData", handle, kind, data, ctypes.c_size_t(len(data)), b"input")
    call(linker, "nvJitLinkComplete", handle)
    cubin = fetch(linker, "__nvJitLinkGetLinkedCubin", handle, "_13_0")
    call(linker, "nvJitLinkDestroy", ctypes.byref(handle))
    return cubin


if way == "nvrtc":
    made = compile_to("CUBIN", ["-arch=sm_90", *options])
elif way == "lto":
    made = link(["-lto", *options], [(LTO_IR, compile_to("LTOIR", ["-arch=compute_90", "-dlto"]))])
else:
    # Each word of the way is an input: a file, or a form of kernel.cu and then of other.cu.
    forms = {"ptx": (PTX, "PTX", []), "cubin": (CUBIN, "CUBIN", []), "ir": (LTO_IR, "LTOIR", ["-dlto"])}
    inputs = []
    for word, source in zip(way.split("+"), ["kernel.cu", "other.cu"], strict=False):
        if word in forms:
            kind, form, flags = forms[word]
            flags = ["-arch=sm_90", *flags, *["-rdc=true"] * ("+" in way)]
            inputs.append((kind, compile_to(form, flags, Path(source).read_bytes())))
        else:
            inputs.append((FILES[Path(word).suffix], Path(word).read_bytes()))
    made = link(options, inputs)
Path("made.cubin").write_bytes(made)
call(ctypes.CDLL("./libcuda.so.1"), "cuModuleLoadData", ctypes.byref(ctypes.c_void_p()), made)
