#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

__constant__ float levels[8] = {0, 1, 2, 4, 8, 16, 32, 64};

__global__ void decode_in_place(float *codes, int64_t count) {
  int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) codes[i] = levels[int(codes[i]) & 7];
}

void decode(at::Tensor codes) {
  TORCH_CHECK(codes.is_cuda() && codes.is_contiguous());
  int64_t count = codes.numel();
  decode_in_place<<<count / 256 + 1, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(codes.data_ptr<float>(), count);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

TORCH_LIBRARY(tables, library) { library.def("decode_(Tensor(a!) codes) -> ()", decode); }
