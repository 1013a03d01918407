// A list of memory that will be needed soon. A product leaves the memory bus idle, so it fetches
// the list's lines between its multiplications.
#pragma once

#include <array>

#include "shapes.hpp"

namespace tenon::cpu {

// Cache lines at a fixed stride, which an inner loop fetches one at a time.
struct PrefetchStream {
  const float* line;
  Index stride;

  [[gnu::always_inline]] void fetch() {
    __builtin_prefetch(line, 0, 2);
    line += stride;
  }
};

class Prefetcher {
 public:
  // These two ignore null, and whatever does not fit in the list.
  void add(const float* first, Index count) { add({first, kLine}, ceil_div(count, kLine), kLine); }
  void add(Rows<const float> matrix, Index rows, Index columns) {
    if (matrix.data == nullptr || rows <= 0 || columns <= 0 || end_ == regions_.size()) return;
    regions_[end_++] = {matrix, rows, columns};
  }

  // Returns a stream from which to fetch `lines` lines. It goes down a column of a region, and may
  // overrun that. After the last region it stands still.
  PrefetchStream take(Index lines) {
    if (next_ == end_) return {reinterpret_cast<const float*>(this), 0};
    Region& region = regions_[next_];
    const PrefetchStream stream = {region.matrix[row_], region.matrix.pitch};
    row_ += lines;
    if (row_ < region.rows) return stream;
    row_ = 0;
    region.matrix.data += kLine;
    region.columns -= kLine;
    if (region.columns <= 0) ++next_;
    return stream;
  }

  // Fetches the next few lines at once.
  void fetch(Index lines) {
    PrefetchStream stream = take(lines);
    for (; stream.stride != 0 && lines > 0; --lines) stream.fetch();
  }

  // The lines of all the regions, before any is taken.
  [[nodiscard]] Index lines() const {
    Index count = 0;
    for (size_t at = 0; at < end_; ++at)
      count += regions_[at].rows * ceil_div(regions_[at].columns, kLine);
    return count;
  }

 private:
  struct Region {
    Rows<const float> matrix;
    Index rows;
    Index columns;
  };

  std::array<Region, 8> regions_;
  size_t next_ = 0;
  size_t end_ = 0;
  Index row_ = 0;
};

}  // namespace tenon::cpu
