// Transposition, by 4×4 blocks inside each 128 bits of a vector: those shuffles are cheap anywhere.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR
// Four elements from every fourth row.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const float* from, Index pitch) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    constexpr Index kHalf = hn::MaxLanes(hn::Half<D>());
    return hn::Combine(d, load_quads(half, from + kHalf * pitch, pitch),
                       load_quads(half, from, pitch));
  }
}

// Needs at least 4 rows and 4 columns. The last block along each axis overlaps the one before.
template <Index kHeight>
void transpose_blocks(Rows<const float> from, Index rows, Index columns, Rows<float> to) {
  if constexpr (kHeight > 4) {
    if (rows < kHeight) return transpose_blocks<kHeight / 2>(from, rows, columns, to);
  }
  const hn::CappedTag<float, kHeight> d;
  for (Index next_row = 0; next_row < rows; next_row += kHeight) {
    const Index row = std::min(next_row, rows - kHeight);
    for (Index next_column = 0; next_column < columns; next_column += 4) {
      const Index column = std::min(next_column, columns - 4);
      if (kPrefetchesInLoops && row + 2 * kLine <= rows) {  // the blocks of the next rows
        for_constants<4>([&](Index i) TENON_INLINE {
          prefetch_to_l1(from[row + kLine + (column & (kLine - 1)) + i] + (column & -kLine));
          prefetch_to_write(to[column + i] + row + kLine, 1);
        });
      }
      const auto a = load_quads(d, from[row] + column, from.pitch);
      const auto b = load_quads(d, from[row + 1] + column, from.pitch);
      const auto c = load_quads(d, from[row + 2] + column, from.pitch);
      const auto e = load_quads(d, from[row + 3] + column, from.pitch);
      const auto ac_low = hn::InterleaveLower(d, a, c);
      const auto be_low = hn::InterleaveLower(d, b, e);
      const auto ac_high = hn::InterleaveUpper(d, a, c);
      const auto be_high = hn::InterleaveUpper(d, b, e);
      hn::StoreU(hn::InterleaveLower(d, ac_low, be_low), d, to[column] + row);
      hn::StoreU(hn::InterleaveUpper(d, ac_low, be_low), d, to[column + 1] + row);
      hn::StoreU(hn::InterleaveLower(d, ac_high, be_high), d, to[column + 2] + row);
      hn::StoreU(hn::InterleaveUpper(d, ac_high, be_high), d, to[column + 3] + row);
    }
  }
}
#endif

void transpose(Rows<const float> from, Index rows, Index columns, Rows<float> to) {
#if HWY_TARGET != HWY_SCALAR
  if (rows >= 4 && columns >= 4) return transpose_blocks<kLanes>(from, rows, columns, to);
  if (rows == 3 && to.pitch == 3 && columns >= kLanes) {  // a colour picture
    for (Index next = 0; next < columns; next += kLanes) {
      const Index at = std::min(next, columns - kLanes);
      hn::StoreInterleaved3(load(from[0] + at), load(from[1] + at), load(from[2] + at), kFloats,
                            to[at]);
    }
    return;
  }
#endif
  const auto move = [&](Index row, Index column) TENON_INLINE {
    std::memcpy(to[column] + row, from[row] + column, sizeof(float));
  };
  // The inner loop is the longer one.
  for (Index row = 0; rows <= columns && row < rows; ++row) {
    HWY_UNROLL(4)
    for (Index column = 0; column < columns; ++column) move(row, column);
  }
  for (Index column = 0; rows > columns && column < columns; ++column) {
    HWY_UNROLL(4)
    for (Index row = 0; row < rows; ++row) move(row, column);
  }
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
