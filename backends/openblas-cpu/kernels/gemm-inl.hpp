// The GEMM. Unlike BLAS it packs nothing: both operands are read in place. A few rows of a stay in
// the L1 cache while a panel of b streams past them from the L2 cache.
//
// The order in which an element's terms are added depends only on the depth. So the rows and the
// columns of a product may be split among tasks in any way, and its bits stay the same.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

constexpr Index kPanelVectors = std::min<Index>(8, 64 / kLanes);
constexpr Index kPanelWidth = kPanelVectors * kLanes;

// c[rows, columns] = a[rows, depth] · b[depth, columns] + bias
struct Gemm {
  Index rows;
  Index depth;
  Index columns;
  Strided a;
  Rows<const float> b;  // readable up to whole vectors
  Rows<float> c;
  const float* bias = nullptr;
  bool add = false;  // accumulates into c
  bool relu = false;
  Prefetcher* upcoming = nullptr;
};

// As many rows as leave registers for the operands, and for the address of each row.
constexpr Index tile_rows(Index vectors) {
  return std::min<Index>(vectors == 1 ? 8 : 6, (kHas32Registers ? 24 : 12) / vectors);
}

// Stores a tile that reaches past the last column.
HWY_NOINLINE void finish_edge(const Gemm& job, Rows<float> sums, Range rows, Index column) {
  for (Index m = 0; m < rows.size(); ++m) {
    float* c = job.c[rows.first + m] + column;
    for_vectors(job.columns - column, [&](Index at, Index lanes) TENON_INLINE {
      Vector sum = load(sums[m] + at);
      if (job.add) sum = hn::Add(sum, load(c + at, lanes));
      store(job.relu ? rectify(sum) : sum, c + at, lanes);
    });
  }
}

template <Index kRows, Index kVectors, class Body>
HWY_INLINE void for_tile(const Body& body) {
  TENON_UNROLL
  for (Index m = 0; m < kRows; ++m) {
    TENON_UNROLL
    for (Index v = 0; v < kVectors; ++v) body(m, v);
  }
}

// Calls body(m, v, address) for each vector of a tile in memory.
template <Index kRows, Index kVectors, class Body>
HWY_INLINE void for_tile(Rows<float> tile, const Body& body) {
  for_tile<kRows, kVectors>([&](Index m, Index v) TENON_INLINE {
    // The compiler would otherwise work out every address in advance, and spill them.
    if (v == 0) tile.data = opaque(m == 0 ? tile.data : tile.data + tile.pitch);
    body(m, v, tile.data + v * kLanes);
  });
}

template <Index kRows, Index kVectors>
HWY_INLINE void finish_tile(const Gemm& job, Vector (&sums)[kRows][kVectors], Index row,
                            Index column) {
  constexpr Index kWidth = kVectors * kLanes;
  const auto store_to = [&](Rows<float> tile) TENON_INLINE {
    for_tile<kRows, kVectors>(
        tile, [&](Index m, Index v, float* to) TENON_INLINE { store(sums[m][v], to); });
  };
  if (column + kWidth > job.columns) {
    float edge[kRows * kWidth];
    store_to({edge, kWidth});
    return finish_edge(job, {edge, kWidth}, {row, row + kRows}, column);
  }
  const Rows<float> c = {job.c[row] + column, job.c.pitch};
  if (job.add) {
    for_tile<kRows, kVectors>(c, [&](Index m, Index v, const float* old)
                                     TENON_INLINE { sums[m][v] = hn::Add(sums[m][v], load(old)); });
  }
  if (job.relu) {
    for_tile<kRows, kVectors>([&](Index m, Index v)
                                  TENON_INLINE { sums[m][v] = rectify(sums[m][v]); });
  }
  store_to(c);
}

// sums[m][v] += a[m][at] · b[v]. The operand with fewer values is the one that stays in registers.
template <Index kRows, Index kVectors>
HWY_INLINE void add_outer_product(Vector (&sums)[kRows][kVectors], const float* (&a)[kRows],
                                  Index at, const float* b) {
  constexpr bool kHoldsB = kVectors <= kRows;
  constexpr Index kHeld = std::min(kRows, kVectors);
  Vector held[kHeld];
  TENON_UNROLL
  for (Index i = 0; i < kHeld; ++i) {
    held[i] = kHoldsB ? load(b + i * kLanes) : splat(a[i][at]);
  }
  TENON_UNROLL
  for (Index j = 0; j < kRows + kVectors - kHeld; ++j) {
    const Vector other = kHoldsB ? splat(a[j][at]) : load(b + j * kLanes);
    TENON_UNROLL
    for (Index i = 0; i < kHeld; ++i) {
      accumulate(kHoldsB ? sums[j][i] : sums[i][j], other, held[i]);
    }
  }
}

// sums += a · b, a few terms at a time, with a call of fetch(lines) before each few. With kPacked,
// both operands are contiguous, so their addresses need no arithmetic within those few.
template <bool kPacked, Index kRows, Index kVectors>
HWY_INLINE void add_unrolled(Vector (&sums)[kRows][kVectors], const float* (&a)[kRows],
                             Index stride, Rows<const float> b, Index depth, const auto& fetch) {
  Index at = 0;
  const auto add_term = [&](bool is_last) TENON_INLINE {
    add_outer_product(sums, a, at, b.data);
    at += kPacked ? 1 : stride;
    b.data += kPacked ? kVectors * kLanes : b.pitch;
    if (kPacked && !is_last) return;
    at = opaque(at);  // or the compiler keeps an address for every row and term, and spills them
    b.data = opaque(b.data);
  };
  const float* end = b[depth];
  constexpr Index kUnroll = kPacked ? 8 : 4;
  for (const float* last = b[depth & -kUnroll]; b.data != last;) {
    fetch(kUnroll / 2);
    for_constants<kUnroll>([&](Index term) TENON_INLINE { add_term(term + 1 == kUnroll); });
  }
  while (b.data != end) add_term(true);
}

// sums += a · b, while it fetches some of what is upcoming.
template <Index kRows, Index kVectors>
HWY_INLINE void add_product(Vector (&sums)[kRows][kVectors], const float* (&a)[kRows], Index stride,
                            Rows<const float> b, Index depth, Prefetcher* upcoming) {
  constexpr Index kWidth = kVectors * kLanes;
  if constexpr (kPrefetchesInLoops) {
    PrefetchStream stream = upcoming != nullptr ? upcoming->take(depth / 2) : PrefetchStream{};
    const auto fetch = [&](Index lines) TENON_INLINE {
      if (stream.stride == 0) return;
      TENON_UNROLL
      for (Index line = 0; line < lines; ++line) stream.fetch();
    };
    // A core that runs a second thread has few slots to spare beside the multiply-adds, so the
    // usual layout has a loop without address arithmetic.
    if (stride == 1 && b.pitch == kWidth) {
      add_unrolled<true>(sums, a, stride, b, depth, fetch);
    } else {
      add_unrolled<false>(sums, a, stride, b, depth, fetch);
    }
  } else {
    constexpr Index kRowsAhead = 8;
    constexpr Index kWidthAhead = kRows > 1 ? kWidth : 0;
    if (upcoming != nullptr) {
      // A line for about every 48 cycles, but no more than can be in flight.
      upcoming->fetch(std::min<Index>(ceil_div(depth * kRows * kVectors, 96), 16));
    }
    const float* end = b[depth];
    Index at = 0;
    do {
      TENON_UNROLL
      for (Index i = 0; i < kWidthAhead; i += kLine) prefetch_to_l1(b[kRowsAhead] + i);
      add_outer_product(sums, a, at, b.data);
      at = opaque(at + stride);  // or the compiler steps every row's address
      b.data += b.pitch;
    } while (b.data != end);
  }
}

// Computes some rows and columns, which are whole tiles. The bias is readable up to whole vectors.
template <Index kRows, Index kVectors>
HWY_NOINLINE void gemm_tiles(const Gemm& job, const float* bias, Range rows, Range columns) {
  constexpr Index kWidth = kVectors * kLanes;
  const Strided a = job.a;
  const Rows<const float> b = job.b;
  const Index depth = job.depth;
  Prefetcher* const upcoming = job.upcoming;
  for (Index row = rows.first; row < rows.end; row += kRows) {
    const float* lines[kRows];
    TENON_UNROLL
    for (Index m = 0; m < kRows; ++m) lines[m] = opaque(a.from(row + m, 0).data);
    for (Index column = columns.first; column < columns.end; column += kWidth) {
      for_tile<kRows, kVectors>({job.c[row] + column, job.c.pitch},
                                [](Index, Index v, const float* c) TENON_INLINE {
                                  if (v * kLanes % kLine == 0) prefetch_to_write(c, 1);
                                });
      Vector sums[kRows][kVectors];
      for_tile<kRows, kVectors>(
          [&](Index m, Index v) TENON_INLINE { sums[m][v] = load(bias + column + v * kLanes); });
      add_product(sums, lines, a.column_stride, b.right(column), depth, upcoming);
      finish_tile(job, sums, row, column);
    }
  }
}

// Cuts `count` into `parts` sizes that differ by at most one, and calls body(size, range) for the
// range that the parts of each size cover.
template <class Body>
HWY_INLINE void for_even_parts(Index count, Index parts, const Body& body) {
  const Index size = static_cast<uint32_t>(count) / static_cast<uint32_t>(parts);
  const Index larger = (count - size * parts) * (size + 1);
  for (const bool first : {true, false}) {
    const Range range = first ? Range{0, larger} : Range{larger, count};
    if (range.size() > 0) body(first ? size + 1 : size, range);
  }
}

template <Index kVectors>
void gemm_strips(const Gemm& job, const float* bias, Range columns) {
  constexpr Index kMaxRows = tile_rows(kVectors);
  for_even_parts(job.rows, ceil_div(job.rows, kMaxRows), [&](Index size, Range rows) TENON_INLINE {
    dispatch_constant<kMaxRows>(size, [&]<Index kRows>() TENON_INLINE {
      gemm_tiles<kRows, kVectors>(job, bias, rows, columns);
    });
  });
}

// A product of at most one panel. With few rows, only a wider tile has enough sums to hide the
// latency of a multiply-add.
void gemm_panel(const Gemm& job) {
  const Index vectors = ceil_div(job.columns, kLanes);
  static constexpr std::array<float, kPanelWidth> kZeros{};
  std::array<float, kPanelWidth> padded;
  const float* bias = job.bias != nullptr ? job.bias : kZeros.data();
  if (job.bias != nullptr && job.columns % kLanes != 0) {
    copy_padded(job.bias, job.columns, padded.data());
    bias = padded.data();
  }
  if constexpr (kPanelVectors == 8) {
    if (job.rows == 1 && vectors == 8) return gemm_tiles<1, 8>(job, bias, {0, 1}, {0, kPanelWidth});
  }
  Index strips = std::max<Index>(vectors / 2, 1);
  if (job.rows == 4 || job.rows == 8) strips = ceil_div(vectors, 3);
  if (job.rows < 4 || kHas32Registers) strips = ceil_div(vectors, 4);
  for_even_parts(vectors, strips, [&](Index size, Range part) TENON_INLINE {
    dispatch_constant<4>(size, [&]<Index kVectors>() TENON_INLINE {
      gemm_strips<kVectors>(job, bias, {part.first * kLanes, part.end * kLanes});
    });
  });
}

void gemm(const Gemm& job) {
  constexpr Index kMaxDepth = 512;  // of the part of a panel that stays in the L2 cache
  if (job.depth <= kMaxDepth && job.columns <= kPanelWidth) return gemm_panel(job);
  const Index depth = balanced_size(job.depth, kMaxDepth);
  for (Index column = 0; column < job.columns; column += kPanelWidth) {
    for (Index k = 0; k < job.depth; k += depth) {
      const bool is_last = k + depth >= job.depth;
      gemm_panel({.rows = job.rows,
                  .depth = std::min(depth, job.depth - k),
                  .columns = std::min(kPanelWidth, job.columns - column),
                  .a = job.a.from(0, k),
                  .b = {job.b[k] + column, job.b.pitch},
                  .c = {job.c.data + column, job.c.pitch},
                  .bias = k == 0 ? offset_or_null(job.bias, column) : nullptr,
                  .add = job.add || k > 0,
                  .relu = job.relu && is_last,
                  .upcoming = job.upcoming});
    }
  }
}

// The same for a b that is stored in panels, of which `job` need give only the address.
void gemm_by_panels(const Gemm& job) {
  for (Index column = 0; column < job.columns; column += kPanelWidth) {
    Gemm part = job;
    part.columns = std::min(kPanelWidth, job.columns - column);
    part.b = {job.b.data + column * job.depth, round_up(part.columns, kLanes)};
    part.c.data += column;
    part.bias = offset_or_null(job.bias, column);
    Prefetcher next;
    if (column + kPanelWidth < job.columns) next.add(part.b[job.depth], job.depth * kPanelWidth);
    part.upcoming = if_it_pays(next);
    gemm(part);
  }
}

// Returns one panel of some rows of dy. It is a copy if the rows end inside a vector, or lie so
// that they would evict each other from the cache.
Rows<const float> panel_of_dy(const TransposedProduct& job, Index panel, Range terms,
                              float* copy_to) {
  constexpr Index kAliasingPitch = 512;
  const PanelLayout& layout = job.layout;
  const Index columns = layout.columns_in(panel);
  const Rows<const float> rows = {job.dy + panel * layout.stride + terms.first * layout.pitch,
                                  layout.pitch};
  if (columns % kLanes == 0 && layout.pitch % kAliasingPitch != 0) return rows;
  const Rows<float> to = {copy_to, round_up(columns, kLanes)};
  for (Index row = 0; row < terms.size(); ++row) copy_padded(rows[row], columns, to[row]);
  return {to.data, to.pitch};
}

void multiply_transposed(const TransposedProduct& job, Workspace space) {
  const TransposedProduct::Scratch scratch(space, job.inputs.size());
  const PanelLayout& layout = job.layout;
  const Index inputs = std::min(job.inputs.end, job.width) - job.inputs.first;
  const Index depth = balanced_size(job.terms.size(), TransposedProduct::kDepth);
  const Rows<const float> x = {job.x + job.inputs.first, job.width};
  if (inputs < job.inputs.size()) std::fill_n(scratch.x[inputs], depth, 1.0F);
  for (Index k = job.terms.first; k < job.terms.end; k += depth) {
    const Range terms = {k, std::min(k + depth, job.terms.end)};
    transpose({x[k], x.pitch}, terms.size(), inputs, scratch.x);
    for (Index i = 0; i < job.panels.size(); ++i) {
      const Index panel = job.panels.first + i;
      const Index pitch = round_up(layout.columns_in(panel), kLanes);
      Prefetcher next;
      if (panel + 1 < job.panels.end) {
        next.add({job.dy + (panel + 1) * layout.stride + k * layout.pitch, layout.pitch},
                 terms.size(), layout.width);
      }
      gemm({.rows = job.inputs.size(),
            .depth = terms.size(),
            .columns = pitch,
            .a = {scratch.x.data, scratch.x.pitch, 1},
            .b = panel_of_dy(job, panel, terms, scratch.dy),
            .c = {job.sums[i] + job.first_row * pitch, pitch},
            .add = k > job.terms.first,
            .upcoming = if_it_pays(next)});
    }
  }
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
