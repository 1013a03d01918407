/* The random function of the ops. It has no state, so every backend draws the same numbers in any
 * order, and a stored run needs no generator. Use this code, or any that gives the same bits. */
#ifndef TENON_RANDOM_H
#define TENON_RANDOM_H

#include <stdint.h>

#ifdef __CUDACC__
#define TENON_RANDOM_FUNCTION static inline __host__ __device__
#else
#define TENON_RANDOM_FUNCTION static inline
#endif

/* Philox4x32-10 (Salmon and others, SC 2011): turns a counter into four random words, in place. */
TENON_RANDOM_FUNCTION void tenon_philox(uint64_t key, uint32_t words[4]) {
  uint32_t key_low = (uint32_t)key;
  uint32_t key_high = (uint32_t)(key >> 32U);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = (uint64_t)0xD2511F53U * words[0];
    const uint64_t second = (uint64_t)0xCD9E8D57U * words[2];
    words[0] = (uint32_t)(second >> 32U) ^ words[1] ^ key_low;
    words[1] = (uint32_t)second;
    words[2] = (uint32_t)(first >> 32U) ^ words[3] ^ key_high;
    words[3] = (uint32_t)first;
    key_low += 0x9E3779B9U;
    key_high += 0xBB67AE85U;
  }
}

/* Word i % 4 of Philox with the key `seed` and the counter (i / 4, row, step, stream), each part
 * of the counter taken modulo 2^32. */
TENON_RANDOM_FUNCTION uint32_t tenon_random(int64_t seed, int64_t stream, int64_t step, int64_t row,
                                            int64_t i) {
  uint32_t words[4] = {(uint32_t)(i / 4), (uint32_t)row, (uint32_t)step, (uint32_t)stream};
  tenon_philox((uint64_t)seed, words);
  return words[i % 4];
}

/* Dropout keeps an element whose random word is at least this. */
TENON_RANDOM_FUNCTION uint32_t tenon_dropout_threshold(double rate) {
  return (uint32_t)(rate * 4294967296.0);
}

#endif
