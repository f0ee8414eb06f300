// CRC-32, sliced by four: each word goes through four tables, which are rows of one array.
#include "crc.cuh"
__constant__ u32 slices[4][256];
__device__ u32 absorb(u32 crc, u32 word) {
  crc ^= word;
  return slices[3][crc & 255] ^ slices[2][crc >> 8 & 255] ^ slices[1][crc >> 16 & 255] ^ slices[0][crc >> 24];
}
__global__ void checksum(const uint4 *in, u32 *out, int messages, int pieces) {
  int message = blockIdx.x * blockDim.x + threadIdx.x;
  u32 crc = ~0u;
  for (int k = 0; k < pieces; k++) {
    uint4 piece = in[size_t(k) * messages + message];
    crc = absorb(absorb(absorb(absorb(crc, piece.x), piece.y), piece.z), piece.w);
  }
  out[message] = ~crc;
}
int main() {
  check(cudaMemcpyToSymbol(slices, crc_slices().data(), sizeof slices));
  return report_crc([](uint4 *in, u32 *out, int messages, int pieces) {
    checksum<<<messages / 1024, 1024>>>(in, out, messages, pieces);
  });
}
