// AES-128 as the textbooks write it: four T-tables of words, and the S-box for the last round.
#include "aes.cuh"
__constant__ u32 t0[256], t1[256], t2[256], t3[256], keys[44];
__constant__ unsigned char sbox[256];
__device__ u32 mix(u32 a, u32 b, u32 c, u32 d) {
  return t0[a >> 24] ^ t1[b >> 16 & 255] ^ t2[c >> 8 & 255] ^ t3[d & 255];
}
__device__ u32 substitute(u32 a, u32 b, u32 c, u32 d) {
  return sbox[a >> 24] << 24 | sbox[b >> 16 & 255] << 16 | sbox[c >> 8 & 255] << 8 | sbox[d & 255];
}
__global__ void encrypt(const uint4 *in, uint4 *out, int blocks) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < blocks; i += gridDim.x * blockDim.x) {
    uint4 s = in[i];
    s = {s.x ^ keys[0], s.y ^ keys[1], s.z ^ keys[2], s.w ^ keys[3]};
#pragma unroll
    for (int k = 4; k < 40; k += 4)
      s = {mix(s.x, s.y, s.z, s.w) ^ keys[k], mix(s.y, s.z, s.w, s.x) ^ keys[k + 1],
           mix(s.z, s.w, s.x, s.y) ^ keys[k + 2], mix(s.w, s.x, s.y, s.z) ^ keys[k + 3]};
    out[i] = {substitute(s.x, s.y, s.z, s.w) ^ keys[40], substitute(s.y, s.z, s.w, s.x) ^ keys[41],
              substitute(s.z, s.w, s.x, s.y) ^ keys[42], substitute(s.w, s.x, s.y, s.z) ^ keys[43]};
  }
}
int main() {
  const Aes aes;
  check(cudaMemcpyToSymbol(t0, aes.tables[0], sizeof t0));
  check(cudaMemcpyToSymbol(t1, aes.tables[1], sizeof t1));
  check(cudaMemcpyToSymbol(t2, aes.tables[2], sizeof t2));
  check(cudaMemcpyToSymbol(t3, aes.tables[3], sizeof t3));
  check(cudaMemcpyToSymbol(keys, aes.keys, sizeof keys));
  check(cudaMemcpyToSymbol(sbox, aes.sbox, sizeof sbox));
  return report_aes([](uint4 *in, uint4 *out, int blocks) { encrypt<<<132 * 2, 1024>>>(in, out, blocks); });
}
