// What the dropout kernel takes.
#pragma once

#include <cstdint>

namespace tenon::cpu {

// The arguments of tenon_random that one row of a dropout shares, and what to do with the result.
struct Dropout {
  int64_t seed;
  int64_t stream;
  int64_t step;
  int64_t row;
  uint32_t threshold;
  float scale;
};

}  // namespace tenon::cpu
