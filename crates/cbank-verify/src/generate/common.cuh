
// Any of a module's kernels may call these. The table is uploaded before each launch that reads it.
__device__ unsigned common_table[384];
inline __device__ __noinline__ unsigned common_device_read(unsigned h, unsigned i) {
  return mix(h, common_table[i]);
}
inline __device__ __noinline__ unsigned common_constant_read(unsigned h, unsigned i) {
  return mix(h, front_fence[i & 127]);
}
