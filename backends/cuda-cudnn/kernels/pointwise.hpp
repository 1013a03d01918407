// Bias, activations and dropout, as links of a chain that a value passes along in a register.
#pragma once

#include <tenon/random.h>

#include <cmath>
#include <cstdint>

#include "kernel.hpp"

namespace tenon::gpu {

struct DropoutMask {
  const int64_t* step;
  int64_t seed, stream, first_row;
  uint32_t threshold;
  float kept_share;  // 1 - rate

  [[nodiscard]] TENON_KERNEL_CODE bool keeps(int row, int unit) const {
    return tenon_random(seed, stream, *step, first_row + row, unit) >= threshold;
  }
};

struct Link {
  enum class Kind { kBias, kRelu, kTanh, kReluBackward, kTanhBackward, kDropout };

  Kind kind;
  const float* operand;  // the bias, or the forward pass's output
  float* result;         // null if only the next link wants it
  // A row has `row` elements. Runs of `plane` of them share a bias, or are dropped together.
  int row, plane;
  DropoutMask mask;

  [[nodiscard]] TENON_KERNEL_CODE float apply(int i, float value) const {
    switch (kind) {
      case Kind::kBias:
        return value + operand[i % row / plane];
      case Kind::kRelu:
        return value <= 0 ? 0 : value;  // fmaxf would lose a NaN
      case Kind::kTanh:
        return tanhf(value);
      case Kind::kReluBackward:
        return operand[i] > 0 ? value : 0;
      case Kind::kTanhBackward:
        return value * (1 - operand[i] * operand[i]);
      case Kind::kDropout:
        return mask.keeps(i / row, i % row / plane) ? value / mask.kept_share : 0;
    }
    return value;
  }
};

struct Chain {
  static constexpr int kCapacity = 4;

  int length;
  Link links[kCapacity];

  void add(const Link& link) { links[length++] = link; }

  TENON_KERNEL_CODE void pass(int i, float value) const {
    for (int at = 0; at < length; ++at) {
      value = links[at].apply(i, value);
      if (links[at].result != nullptr) links[at].result[i] = value;
    }
  }
};

struct Pointwise {
  const float* x;  // [count]; may be the result of a link
  int count;
  Chain chain;

  [[nodiscard]] TENON_KERNEL_CODE int threads() const { return count; }
  TENON_KERNEL_CODE void operator()(int i) const { chain.pass(i, x[i]); }
};

}  // namespace tenon::gpu
