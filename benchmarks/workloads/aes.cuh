// Host side of AES-128: the tables, the key schedule, and the check against FIPS-197.
#pragma once
#include "harness.cuh"

struct Aes {
  u32 tables[4][256], keys[44];
  unsigned char sbox[256];

  static u32 twice(u32 byte) { return (byte << 1 ^ (byte >> 7) * 0x11b) & 255; }

  // The key is that of FIPS-197, appendix C.1.
  Aes() : keys{0x00010203, 0x04050607, 0x08090a0b, 0x0c0d0e0f} {
    u32 powers[255] = {1};
    for (int i = 1; i < 255; i++) powers[i] = powers[i - 1] ^ twice(powers[i - 1]);
    sbox[0] = 0x63;
    for (int i = 0; i < 255; i++) {
      u32 inverse = powers[(255 - i) % 255], sum = 0;
      for (int shift = 0; shift < 5; shift++) sum ^= inverse << shift;
      sbox[powers[i]] = sum ^ sum >> 8 ^ 0x63;
    }
    for (int i = 0; i < 256; i++) {
      u32 s = sbox[i], word = twice(s) << 24 | s << 16 | s << 8 | (twice(s) ^ s);
      for (int t = 0; t < 4; t++, word = word >> 8 | word << 24) tables[t][i] = word;
    }
    for (u32 i = 4, constant = 1; i < 44; i++) {
      u32 word = keys[i - 1];
      if (i % 4 == 0) {
        word = (sbox[word >> 16 & 255] ^ constant) << 24 | sbox[word >> 8 & 255] << 16 |
               sbox[word & 255] << 8 | sbox[word >> 24];
        constant = twice(constant);
      }
      keys[i] = keys[i - 4] ^ word;
    }
  }
};

// Encrypts 128 MB whose first block is the standard's plaintext. `launch` gets (in, out, blocks).
template <class Launch> int report_aes(Launch launch) {
  const int blocks = 1 << 23;
  const u32 plain[] = {0x00112233, 0x44556677, 0x8899aabb, 0xccddeeff};
  const u32 expected[] = {0x69c4e0d8, 0x6a7b0430, 0xd8cdb780, 0x70b4c55a};
  std::vector<u32> words = random_words(size_t(blocks) * 4);
  std::copy(plain, plain + 4, words.begin());
  uint4 *in = reinterpret_cast<uint4 *>(upload(words)), *out = poisoned<uint4>(blocks);
  report(out, blocks, [&] { launch(in, out, blocks); });
  check(cudaMemcpy(words.data(), out, sizeof expected, cudaMemcpyDeviceToHost));
  if (std::equal(expected, expected + 4, words.begin())) return 0;
  printf("the first block is not the ciphertext of FIPS-197\n");
  return 1;
}
