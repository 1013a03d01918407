// A matrix product. The struct states the problem for cuBLASLt; its body is the way out when that
// has no algorithm.
#pragma once

#include "kernel.hpp"

namespace tenon::gpu {

// Row-major [rows, columns] in memory; it enters the product as that, or as its transpose.
struct Factor {
  const float* data;
  int rows, columns;
  bool transposed;

  [[nodiscard]] Factor transpose() const { return {data, rows, columns, !transposed}; }
  [[nodiscard]] TENON_KERNEL_CODE int height() const { return transposed ? columns : rows; }
  [[nodiscard]] TENON_KERNEL_CODE int width() const { return transposed ? rows : columns; }
  [[nodiscard]] TENON_KERNEL_CODE float at(int i, int j) const {
    return data[transposed ? j * columns + i : i * columns + j];
  }
};

struct Product {
  Factor left, right;
  float* result;  // row-major [left.height(), right.width()]

  [[nodiscard]] TENON_KERNEL_CODE int threads() const { return left.height() * right.width(); }

  TENON_KERNEL_CODE void operator()(int i) const {
    const int row = i / right.width();
    const int column = i % right.width();
    float sum = 0;
    for (int k = 0; k < left.width(); ++k) sum += left.at(row, k) * right.at(k, column);
    result[i] = sum;
  }
};

}  // namespace tenon::gpu
