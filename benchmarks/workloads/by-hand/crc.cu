// The hand-tuned twin of ../crc.cu: same input, same checksum. It asks for 128 KB of dynamic shared
// memory, which holds a copy of all four tables in each bank.
#include "../crc.cuh"
__constant__ u32 slices[4][256];
const int COPY_BYTES = sizeof slices * 32;
template <int BYTE> __device__ u32 look_up(u32 lane_base, u32 crc) {
  u32 address, word;
  asm("mad.lo.u32 %0, %1, 128, %2;" : "=r"(address) : "r"(__byte_perm(crc, 0, 0x4440 + BYTE)), "r"(lane_base));
  asm volatile("ld.shared.u32 %0, [%1+%2];" : "=r"(word) : "r"(address), "n"((3 - BYTE) * 256 * 128));
  return word;
}
__device__ u32 absorb(u32 base, u32 crc, u32 word) {
  crc ^= word;
  return look_up<0>(base, crc) ^ look_up<1>(base, crc) ^ look_up<2>(base, crc) ^ look_up<3>(base, crc);
}
__global__ void checksum(const uint4 *in, u32 *out, int messages, int pieces) {
  extern __shared__ uint4 copies[];
  for (int i = threadIdx.x; i < COPY_BYTES / 16; i += blockDim.x) {
    u32 word = __ldg(&slices[0][0] + (i >> 3));
    copies[i] = make_uint4(word, word, word, word);
  }
  __syncthreads();
  int message = blockIdx.x * blockDim.x + threadIdx.x;
  u32 crc = ~0u, base = __cvta_generic_to_shared(copies) + (threadIdx.x & 31) * 4;
  for (int k = 0; k < pieces; k++) {
    uint4 piece = in[size_t(k) * messages + message];
    crc = absorb(base, absorb(base, absorb(base, absorb(base, crc, piece.x), piece.y), piece.z), piece.w);
  }
  out[message] = ~crc;
}
int main() {
  check(cudaMemcpyToSymbol(slices, crc_slices().data(), sizeof slices));
  check(cudaFuncSetAttribute(checksum, cudaFuncAttributeMaxDynamicSharedMemorySize, COPY_BYTES));
  return report_crc([](uint4 *in, u32 *out, int messages, int pieces) {
    checksum<<<messages / 1024, 1024, COPY_BYTES>>>(in, out, messages, pieces);
  });
}
