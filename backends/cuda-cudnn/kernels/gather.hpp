// Fetches a batch from the data set. Only here do indices need 64 bits.
#pragma once

#include <cstdint>

#include "kernel.hpp"

namespace tenon::gpu {

// Which row of the data set is row n of the batch.
struct BatchRows {
  const int32_t* order;  // may be null
  const int64_t* cursor;
  int64_t first;

  TENON_KERNEL_CODE int64_t operator[](int n) const {
    const int64_t place = *cursor + first + n;
    return order != nullptr ? order[place] : place;
  }
};

// Inputs, labels or both: a part with a count of 0 is absent.
struct Gather {
  struct Inputs {
    BatchRows rows;
    const void* source;  // [any, row]
    bool bytes;          // u8, or else f32
    const float* scale;  // [row / plane]
    const float* shift;
    float* y;  // [count / row, row]
    int count, row, plane;
  } inputs;

  struct Labels {
    BatchRows rows;
    const int32_t* source;
    int32_t* y;  // [count]
    int count;
  } labels;

  [[nodiscard]] TENON_KERNEL_CODE int threads() const {
    return inputs.count > labels.count ? inputs.count : labels.count;
  }

  TENON_KERNEL_CODE void operator()(int i) const {
    if (i < labels.count) labels.y[i] = labels.source[labels.rows[i]];
    if (i >= inputs.count) return;
    const int column = i % inputs.row;
    const int64_t at = inputs.rows[i / inputs.row] * inputs.row + column;
    const float value = inputs.bytes
                            ? static_cast<float>(static_cast<const uint8_t*>(inputs.source)[at])
                            : static_cast<const float*>(inputs.source)[at];
    const int channel = column / inputs.plane;
    inputs.y[i] = value * inputs.scale[channel] + inputs.shift[channel];
  }
};

}  // namespace tenon::gpu
