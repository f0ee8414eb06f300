// Replaces each byte of a word through a table, then adds a key. Every lane wants its own entry of
// `substitution`, which constant memory serves one at a time, and all want the same entry of `keys`.
//
// substitute.ptx is this file after `nvcc -arch=sm_90 -ptx substitute.cu`.
__constant__ unsigned char substitution[256];
__constant__ unsigned keys[16];

__global__ void substitute(unsigned *words, int round) {
  unsigned &word = words[blockIdx.x * blockDim.x + threadIdx.x];
  unsigned replaced = 0;
  for (int shift = 0; shift < 32; shift += 8) replaced |= substitution[word >> shift & 255] << shift;
  word = replaced ^ keys[round];
}
