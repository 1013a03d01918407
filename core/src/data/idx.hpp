// IDX, the format of MNIST: two zero bytes, a type, a rank, the extents, then the elements, with
// every number big-endian.
#pragma once

#include <filesystem>

#include "base/array.hpp"

namespace tenon {

// Unsigned bytes stay u8, other integers become i32, and reals f32.
Array read_idx(const std::filesystem::path& file);

}  // namespace tenon
