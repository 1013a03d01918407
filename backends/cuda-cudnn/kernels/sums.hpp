// Sums along either axis of a row-major matrix. In both, a warp reads neighbouring elements.
#pragma once

#include "kernel.hpp"

namespace tenon::gpu {

// A value from each thread of a block.
template <class T>
struct PerThread {
  T values[kWarps][kLanes];

  TENON_KERNEL_CODE T& operator[](int thread) { return values[thread / kLanes][thread % kLanes]; }

  [[nodiscard]] TENON_KERNEL_CODE T sum_of_warp(int warp) const {
    T sum = 0;
    for (int lane = 0; lane < kLanes; ++lane) sum += values[warp][lane];
    return sum;
  }
  [[nodiscard]] TENON_KERNEL_CODE T sum_of_lane(int lane) const {
    T sum = 0;
    for (int warp = 0; warp < kWarps; ++warp) sum += values[warp][lane];
    return sum;
  }
};

// A warp takes a row.
struct RowSums {
  using Shared = PerThread<float>;

  const float* matrix;
  int rows, columns;
  float* sums;  // [rows]

  [[nodiscard]] int blocks() const { return ceil_div(rows, kWarps); }

  template <class Block>
  TENON_KERNEL_CODE void operator()(Block block, Shared& partial) const {
    block.each([&](int thread) {
      const int row = block.index * kWarps + thread / kLanes;
      if (row >= rows) return;
      float sum = 0;
      for (int j = thread % kLanes; j < columns; j += kLanes) sum += matrix[row * columns + j];
      partial[thread] = sum;
    });
    block.each([&](int thread) {
      const int row = block.index * kWarps + thread;
      if (thread < kWarps && row < rows) sums[row] = partial.sum_of_warp(thread);
    });
  }
};

// A lane takes a column, and the warps share its rows.
struct ColumnSums {
  using Shared = PerThread<float>;

  const float* matrix;
  int rows, columns;
  float* sums;  // [columns]

  [[nodiscard]] int blocks() const { return ceil_div(columns, kLanes); }

  template <class Block>
  TENON_KERNEL_CODE void operator()(Block block, Shared& partial) const {
    block.each([&](int thread) {
      const int column = block.index * kLanes + thread % kLanes;
      if (column >= columns) return;
      float sum = 0;
      for (int i = thread / kLanes; i < rows; i += kWarps) sum += matrix[i * columns + column];
      partial[thread] = sum;
    });
    block.each([&](int thread) {
      const int column = block.index * kLanes + thread;
      if (thread < kLanes && column < columns) sums[column] = partial.sum_of_lane(thread);
    });
  }
};

}  // namespace tenon::gpu
