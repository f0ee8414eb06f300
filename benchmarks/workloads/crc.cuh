// Host side of CRC-32, sliced by four: the tables, and a check against the bit-by-bit definition.
#pragma once
#include "harness.cuh"

inline u32 shift_bits(u32 crc, int bits) {
  while (bits--) crc = crc >> 1 ^ (crc & 1) * 0xedb88320;
  return crc;
}

inline std::vector<u32> crc_slices() {
  std::vector<u32> slices(4 * 256);
  for (u32 i = 0; i < slices.size(); i++) slices[i] = shift_bits(i % 256, 8 + 8 * (i / 256));
  return slices;
}

// One message of 1 KB a thread, interleaved by 16 bytes. `launch` gets (in, out, messages, pieces).
template <class Launch> int report_crc(Launch launch) {
  const int messages = 132 * 2 * 1024, pieces = 64;
  std::vector<u32> words = random_words(size_t(messages) * pieces * 4);
  uint4 *in = reinterpret_cast<uint4 *>(upload(words));
  u32 *out = poisoned<u32>(messages), first, expected = ~0u;
  report(out, messages, [&] { launch(in, out, messages, pieces); });
  for (int i = 0; i < pieces * 4; i++)
    expected = shift_bits(expected ^ words[size_t(i / 4) * messages * 4 + i % 4], 32);
  check(cudaMemcpy(&first, out, sizeof first, cudaMemcpyDeviceToHost));
  if (first == ~expected) return 0;
  printf("the first message's CRC is wrong\n");
  return 1;
}
