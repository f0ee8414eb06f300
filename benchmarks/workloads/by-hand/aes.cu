// The hand-tuned twin of ../aes.cu: same input, same checksum. It uses what no compiler may assume:
// that the other T-tables are rotations of the first, and that the S-box is one of its bytes.
#include "../aes.cuh"
#include "banked.cuh"
__constant__ u32 t0[256], keys[44];
template <int BYTE> __device__ u32 look_up(const Banked &table, u32 word) {
  return table[__byte_perm(word, 0, 0x4440 + BYTE)];
}
__device__ u32 mix(const Banked &t, u32 a, u32 b, u32 c, u32 d) {
  return look_up<3>(t, a) ^ __byte_perm(look_up<2>(t, b), 0, 0x0321) ^
         __byte_perm(look_up<1>(t, c), 0, 0x1032) ^ __byte_perm(look_up<0>(t, d), 0, 0x2103);
}
__device__ u32 substitute(const Banked &t, u32 a, u32 b, u32 c, u32 d) {
  u32 high = __byte_perm(look_up<2>(t, b), look_up<3>(t, a), 0x0051);
  return __byte_perm(__byte_perm(look_up<0>(t, d), look_up<1>(t, c), 0x0051), high, 0x5410);
}
__global__ void encrypt(const uint4 *in, uint4 *out, int blocks) {
  Banked t(t0);
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < blocks; i += gridDim.x * blockDim.x) {
    uint4 s = in[i];
    s = {s.x ^ keys[0], s.y ^ keys[1], s.z ^ keys[2], s.w ^ keys[3]};
#pragma unroll
    for (int k = 4; k < 40; k += 4)
      s = {mix(t, s.x, s.y, s.z, s.w) ^ keys[k], mix(t, s.y, s.z, s.w, s.x) ^ keys[k + 1],
           mix(t, s.z, s.w, s.x, s.y) ^ keys[k + 2], mix(t, s.w, s.x, s.y, s.z) ^ keys[k + 3]};
    out[i] = {substitute(t, s.x, s.y, s.z, s.w) ^ keys[40], substitute(t, s.y, s.z, s.w, s.x) ^ keys[41],
              substitute(t, s.z, s.w, s.x, s.y) ^ keys[42], substitute(t, s.w, s.x, s.y, s.z) ^ keys[43]};
  }
}
int main() {
  const Aes aes;
  check(cudaMemcpyToSymbol(t0, aes.tables[0], sizeof t0));
  check(cudaMemcpyToSymbol(keys, aes.keys, sizeof keys));
  return report_aes([](uint4 *in, uint4 *out, int blocks) { encrypt<<<132 * 2, 1024>>>(in, out, blocks); });
}
