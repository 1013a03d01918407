// Softmax cross-entropy, its gradient, or both. A warp takes a row.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernel.hpp"
#include "sums.hpp"

namespace tenon::gpu {

struct CrossEntropy {
  struct Shared {
    PerThread<float> largest, exponentials;

    // fmaxf passes over a NaN, which then reaches the result through the exponentials.
    [[nodiscard]] TENON_KERNEL_CODE float largest_of_warp(int warp) const {
      float value = -INFINITY;
      for (const float other : largest.values[warp]) value = fmaxf(value, other);
      return value;
    }
  };

  const float* logits;  // [rows, classes]
  const int32_t* labels;
  int rows, classes;
  float* losses;   // [rows]; may be null
  float* dlogits;  // may be null
  float divisor;

  [[nodiscard]] int blocks() const { return ceil_div(rows, kWarps); }

  template <class Block>
  TENON_KERNEL_CODE void operator()(Block block, Shared& shared) const {
    const auto each_in_a_row = [&](auto phase) {
      block.each([&](int thread) {
        const int row = block.index * kWarps + thread / kLanes;
        if (row < rows) phase(row, thread / kLanes, thread % kLanes);
      });
    };
    each_in_a_row([&](int row, int warp, int lane) {
      float largest = -INFINITY;
      for (int k = lane; k < classes; k += kLanes) largest = fmaxf(largest, logit(row, k));
      shared.largest.values[warp][lane] = largest;
    });
    each_in_a_row([&](int row, int warp, int lane) {
      const float largest = shared.largest_of_warp(warp);
      float sum = 0;
      for (int k = lane; k < classes; k += kLanes) sum += expf(logit(row, k) - largest);
      shared.exponentials.values[warp][lane] = sum;
    });
    each_in_a_row([&](int row, int warp, int lane) {
      const float largest = shared.largest_of_warp(warp);
      const float sum = shared.exponentials.sum_of_warp(warp);
      const int label = labels[row];
      if (losses != nullptr && lane == 0) losses[row] = logf(sum) + (largest - logit(row, label));
      if (dlogits == nullptr) return;
      for (int k = lane; k < classes; k += kLanes) {
        const float probability = expf(logit(row, k) - largest) / sum;
        dlogits[row * classes + k] = (k == label ? probability - 1 : probability) / divisor;
      }
    });
  }

  [[nodiscard]] TENON_KERNEL_CODE float logit(int row, int k) const {
    return logits[row * classes + k];
  }
};

}  // namespace tenon::gpu
