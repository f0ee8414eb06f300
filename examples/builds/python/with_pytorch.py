"""Builds an extension and checks it. Run it with PYTORCH_NVCC='cbank nvcc'."""

from pathlib import Path

import torch
from torch.utils.cpp_extension import load

source = Path(__file__).with_name("extension.cu")
load("tables", [str(source)], is_python_module=False, verbose=True)

codes = torch.arange(1000, device="cuda") * 5 % 8
decoded = codes.float()
torch.ops.tables.decode_(decoded)
assert decoded.tolist() == [[0, 1, 2, 4, 8, 16, 32, 64][code] for code in codes.tolist()]
print("PASSED")
