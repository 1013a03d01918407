// From the files that a config names to inputs with their labels.
#pragma once

#include <optional>

#include "base/array.hpp"
#include "data/settings.hpp"

namespace tenon {

struct Samples {
  Array inputs;  // [rows, features] or [rows, C, H, W]; u8 or f32
  Array labels;  // [rows] i32

  [[nodiscard]] int64_t rows() const { return labels.shape()[0]; }
  [[nodiscard]] Samples take_rows(std::span<const int32_t> wanted) const {
    return {inputs.take_rows(wanted), labels.take_rows(wanted)};
  }
};

enum class SplitName { train, test };

// Labels come as the files have them. A folder that holds both splits gives the one named.
Samples read_samples(const DataSource& source, SplitName split);

bool has_own_test_split(const DataSource& source);

}  // namespace tenon
