// The matrix product of convolutions, which copies no operand: an axis may be a table of offsets.
// The caller keeps the operands small enough for the caches. Each sum is taken in order, so its
// bits do not depend on the other rows and columns of the call.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

struct Every {
  Index stride;
  HWY_INLINE Index operator[](Index i) const { return i * stride; }
};

template <Index kStride>
struct Fixed {
  HWY_INLINE Index operator[](Index i) const { return i * kStride; }
};
using Adjacent = Fixed<1>;
using Packed = Fixed<kLanes>;

struct Listed {
  const int32_t* offsets;
  HWY_INLINE Index operator[](Index i) const { return offsets[i]; }
};

// Gives the offsets of the terms from `first`. Those on a fixed axis are constants apart, so they
// share a register. Any other gets its own, or the compiler would keep an address for every row
// too.
template <class Axis>
HWY_INLINE auto offsets_from(const Axis& axis, Index first) {
  return [=](Index i) TENON_INLINE { return opaque(axis[first + i]); };
}

template <Index kStride>
HWY_INLINE auto offsets_from(Fixed<kStride> axis, Index first) {
  return [=, start = opaque(axis[first])](Index i) TENON_INLINE { return start + axis[i]; };
}

// The columns of the right operand and of the result are vectors.
template <class T, class RowAxis, class ColumnAxis>
struct Matrix {
  T* data;
  RowAxis rows;
  ColumnAxis columns;
};

template <class RowAxis, class ColumnAxis>
using Operand = Matrix<const float, RowAxis, ColumnAxis>;

// Calls body(m, v) for each vector of a tile that has `rows` rows.
template <Index kRows, Index kVectors, class Body>
HWY_INLINE void for_tile(Index rows, const Body& body) {
  TENON_UNROLL
  for (Index m = 0; m < kRows; ++m) {
    TENON_UNROLL
    for (Index v = 0; v < kVectors; ++v) {
      if (m < rows) body(m, v);
    }
  }
}

// A destination for whole vectors. If they are added, they may overlap.
template <class RowAxis, class ColumnAxis>
struct Sums {
  Matrix<float, RowAxis, ColumnAxis> to;
  bool add;

  [[nodiscard]] static HWY_INLINE Vector start(Index /*vector*/) { return zero(); }

  template <Index kRows, Index kVectors>
  HWY_INLINE void finish(Range rows, Index vector, Vector (&sums)[kRows][kVectors]) const {
    const auto c = to;
    Index columns[kVectors];
    TENON_UNROLL
    for (Index v = 0; v < kVectors; ++v) columns[v] = c.columns[vector + v];
    const auto place = [&](Index m, Index v)
                           TENON_INLINE { return c.data + c.rows[rows.first + m] + columns[v]; };
    if (add) {
      return for_tile<kRows, kVectors>(rows.size(), [&](Index m, Index v) TENON_INLINE {
        float* sum = place(m, v);
        store(hn::Add(sums[m][v], load(sum)), sum);
      });
    }
    for_tile<kRows, kVectors>(
        rows.size(), [&](Index m, Index v) TENON_INLINE { store(sums[m][v], place(m, v)); });
  }
};

// A destination for a layer's outputs.
struct Activations {
  Rows<float> y;
  Index columns;
  const float* bias;  // may be null
  bool relu;

  [[nodiscard]] HWY_INLINE Vector start(Index vector) const {
    return bias != nullptr ? load(bias + vector * kLanes, columns - vector * kLanes) : zero();
  }

  template <Index kRows, Index kVectors>
  HWY_INLINE void finish(Range rows, Index vector, Vector (&sums)[kRows][kVectors]) const {
    const Rows<float> to = {y[rows.first] + vector * kLanes, y.pitch};
    const Index last_lanes = columns - (vector + kVectors - 1) * kLanes;
    if (relu) {
      for_tile<kRows, kVectors>(
          kRows, [&](Index m, Index v) TENON_INLINE { sums[m][v] = rectify(sums[m][v]); });
    }
    const auto keep = [&](Index lanes) TENON_INLINE {
      for_tile<kRows, kVectors>(rows.size(), [&](Index m, Index v) TENON_INLINE {
        store(sums[m][v], to[m] + v * kLanes, v + 1 < kVectors ? kLanes : lanes);
      });
    };
    if (last_lanes >= kLanes) return keep(kLanes);
    keep(last_lanes);
  }
};

struct Extents {
  Index rows;
  Index depth;
  Index vectors;
};

constexpr Index kMaxVectors = kHas32Registers ? 4 : 3;
static_assert(kMaxVectors <= Points::kMaxVectors);

// How many of the vectors that are left to take next, so that no single one remains.
HWY_INLINE Index next_vectors(Index left) {
  return left == kMaxVectors + 1 ? 2 : std::min(left, kMaxVectors);
}

// Computes some rows in tiles of kRows. Only with kShort may the last tile have fewer.
template <Index kRows, Index kVectors, bool kShort, class Left, class Right, class Result>
HWY_NOINLINE void multiply_tiles(Range rows, Index depth, Index vector, const Left& left,
                                 const Right& right, const Result& result, Prefetcher* upcoming) {
  for (Index top = rows.first; top < rows.end; top += kRows) {
    const Left a = *opaque(&left);
    const Right b = *opaque(&right);
    const Index end = kShort ? std::min(top + kRows, rows.end) : top + kRows;
    const float* lines[kRows];
    const float* columns[kVectors];
    Vector sums[kRows][kVectors];
    TENON_UNROLL
    for (Index m = 0; m < kRows; ++m)
      lines[m] = opaque(a.data + a.rows[std::min(top + m, end - 1)]);
    TENON_UNROLL
    for (Index v = 0; v < kVectors; ++v) {
      columns[v] = opaque(b.data + b.columns[vector + v]);
      const Vector start = opaque(&result)->start(vector + v);
      TENON_UNROLL
      for (Index m = 0; m < kRows; ++m) sums[m][v] = start;
    }
    const auto add_terms = [&]<Index kTerms>(Index first) TENON_INLINE {
      const auto a_at = offsets_from(a.columns, first);
      const auto b_at = offsets_from(b.rows, first);
      for_constants<kTerms>([&](Index k) TENON_INLINE {
        const Index a_k = a_at(k);
        const Index b_k = b_at(k);
        Vector factors[kVectors];
        TENON_UNROLL
        for (Index v = 0; v < kVectors; ++v) factors[v] = load(columns[v] + b_k);
        TENON_UNROLL
        for (Index m = 0; m < kRows; ++m) {
          const Vector value = splat(lines[m][a_k]);
          TENON_UNROLL
          for (Index v = 0; v < kVectors; ++v) accumulate(sums[m][v], value, factors[v]);
        }
      });
    };
    constexpr Index kUnroll = kPrefetchesInLoops ? 4 : 1;
    if (upcoming != nullptr) upcoming->fetch(depth / 4);
    Index k = 0;
    for (; k < (depth & (kUnroll - 1)); ++k) add_terms.template operator()<1>(k);
    for (; k < depth; k += kUnroll) add_terms.template operator()<kUnroll>(k);
    opaque(&result)->finish({top, end}, vector, sums);
  }
}

// The tiles have as many rows as leave registers for the operands and their addresses. The last few
// may have one row less, so that none is left nearly empty.
template <class Left, class Right, class Result>
HWY_INLINE void multiply(Extents size, const Left& a, const Right& b, const Result& c,
                         Prefetcher* upcoming = nullptr) {
  for (Index vector = 0; vector < size.vectors;) {
    const Index count = next_vectors(size.vectors - vector);
    dispatch_constant<kMaxVectors>(count, [&]<Index kVectors>() TENON_INLINE {
      constexpr Index kRows = std::min<Index>(8, (kHas32Registers ? 24 : 12) / kVectors);
      const Index tiles = ceil_div(size.rows, kRows);
      const Index full = std::max<Index>(size.rows - tiles * (kRows - 1), 0) * kRows;
      if (full > 0)
        multiply_tiles<kRows, kVectors, false>({0, full}, size.depth, vector, a, b, c, upcoming);
      if (full == size.rows) return;
      multiply_tiles<kRows - 1, kVectors, true>({full, size.rows}, size.depth, vector, a, b, c,
                                                upcoming);
    });
    vector += count;
  }
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
