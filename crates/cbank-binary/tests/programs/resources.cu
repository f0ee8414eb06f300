// Several kernels and a called function, which between them use shared memory and the stack.
__constant__ float table[256];

extern "C" __device__ __noinline__ float gather(int stride) {
  float picked[20];
  for (int i = 0; i < 20; i++) picked[i] = table[i * stride];
  return picked[stride];
}

extern "C" __global__ void staged(float *out, int n) {
  __shared__ float tile[100];
  tile[threadIdx.x] = table[threadIdx.x];
  __syncthreads();
  out[n] = tile[n] + gather(n);
}

extern "C" __global__ void dynamic(float *out) {
  extern __shared__ float pool[];
  pool[threadIdx.x] = 1;
  __syncthreads();
  out[0] = pool[3];
}
