// Lists the non-zeros of a linear layer's input, and multiplies such a list by a panel.
//
// Centring moves the zeros of data to another value, its background b. Those are skipped as well,
// since x · w = (x - b) · w + b · (the sum of the rows of w).

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// The sparse path loads a vector for each multiply-add, while a dense tile reuses it across rows.
// These are the most non-zeros, in percent, for which it is still faster.
constexpr Index kSparseForward = 40;
constexpr Index kSparseBackward = 55;

HWY_INLINE bool sparse_is_faster(Index nonzeros, Index rows, Index columns, Index percent) {
  return rows <= 2 || nonzeros * 100 <= rows * columns * percent;
}

// Returns a value that most of some vectors seem to share, or else 0. Each lane takes a majority
// vote (Boyer and Moore's), and the clearest result wins. A large value, such as a marker of
// missing data, does not count, because the others would lose their digits beside it.
HWY_INLINE float guess_background(Rows<const float> x, Index rows, Index lanes) {
  constexpr float kMinLead = 3;
  constexpr float kMaxSize = 4;
  Vector leader = zero();
  Vector lead = zero();
  for (Index row = 0; row < rows; ++row) {
    const Vector value = load(x[row], lanes);
    leader = hn::IfThenElse(hn::Le(lead, zero()), value, leader);
    lead = hn::Add(lead, hn::IfThenElse(hn::Eq(value, leader), splat(1), splat(-1)));
  }
  const Vector most = hn::MaxOfLanes(kFloats, lead);
  if (hn::GetLane(most) < kMinLead) return 0;
  const float guess = hn::GetLane(
      hn::MaxOfLanes(kFloats, hn::IfThenElse(hn::Eq(lead, most), leader, splat(-INFINITY))));
  return std::abs(guess) <= kMaxSize ? guess : 0;
}

// Whether at least one in `parts` of x is the background. It stops as soon as it can tell.
HWY_INLINE bool has_background(const float* x, Index size, float background, Index parts) {
  constexpr Index kChunk = 128;
  Index found = 0;
  for (Index first = 0; first < size && found * parts < size; first += kChunk) {
    const Index count = std::min(kChunk, size - first);
    found += count - count_nonzeros(x + first, count, background);
  }
  return found * parts >= size;
}

// Returns nullopt for a row that is not worth listing. A background other than 0 must be common,
// or subtracting it could lose the digits of the other elements.
HWY_INLINE std::optional<float> background_of_row(const float* x, Index columns, bool any_value) {
  constexpr Index kSamples = 16;
  if (has_background(x, columns, 0, 10)) return 0.0F;
  if (!any_value || columns < 4 * kLanes) return std::nullopt;
  const Index samples = std::min(kSamples, columns / kLanes);
  const float guess = guess_background({x, columns / samples}, samples, kLanes);
  return guess != 0 && has_background(x, columns, guess, 4) ? std::optional(guess) : std::nullopt;
}

void list_nonzeros(const float* all, Range rows, const Spans& spans, const Nonzeros& lists) {
  const Index columns = spans.inputs;
  for (Index row = rows.first; row < rows.end; ++row) {
    const float* x = all + row * columns;
    int32_t* span_start = lists.span_starts[row];
    const std::optional<float> background =
        background_of_row(x, columns, lists.backgrounds != nullptr);
    if (!background) {
      // One such row makes the band dense, so the rows after it need no lists either.
      for (; row < rows.end; ++row) *lists.span_starts[row] = Nonzeros::kUnlisted;
      return;
    }
    if (lists.backgrounds != nullptr) lists.backgrounds[row] = *background;
    Index found = 0;
    for (Index span = 0; span < spans.count; ++span) {
      const Index first = spans.start(span);
      *span_start++ = static_cast<int32_t>(found);
      found += compress(x + first, nullptr, spans.start(span + 1) - first, first,
                        lists.values[row] + found, lists.positions[row] + found, *background);
    }
    *span_start = static_cast<int32_t>(found);
    prefetch_to_write(lists.values[row + 2], found + kLine);
    prefetch_to_write(lists.positions[row + 2], found + kLine);
  }
}

// Entries `first` to `last` of a list of non-zeros.
struct Entries {
  const float* values;
  const int32_t* positions;
  Index first;
  Index last;
};

// With so few vectors of sums, a second set must hide the latency of a multiply-add.
constexpr bool has_two_chains(Index vectors) { return vectors <= 4; }

// Calls body(entry, its value, its row of the panel, its chain) for each entry.
template <Index kVectors, class Body>
HWY_INLINE void for_entries(const Entries& list, const float* panel, const Body& body) {
  Index first = list.first;
  const auto call = [&](Index i, Vector value) TENON_INLINE {
    const float* row = panel + list.positions[first + i] * kVectors * kLanes;
    // On Intel's cores, a multiply-add whose address has an index is two operations.
    body(first + i, value, kLanes == 16 ? opaque(row) : row, i % 2);
  };
#if HWY_TARGET == HWY_AVX3  // where loads are the limit, so four values share one
  for (; first + 4 <= list.last; first += 4) {
    const Vector values = hn::LoadDup128(kFloats, list.values + first);
    call(0, hn::Broadcast<0>(values));
    call(1, hn::Broadcast<1>(values));
    call(2, hn::Broadcast<2>(values));
    call(3, hn::Broadcast<3>(values));
  }
#endif
  if constexpr (has_two_chains(kVectors)) {
    for (; first + 2 <= list.last; first += 2) {
      call(0, splat(list.values[first]));
      call(1, splat(list.values[first + 1]));
    }
    if (first < list.last) call(0, splat(list.values[first]));
  } else {
    for (; first < list.last; ++first) call(0, splat(list.values[first]));
  }
}

// The sum of some rows of a panel, which is what a background multiplies.
template <Index kVectors>
class RowSum {
 public:
  // With no rows, it is zero whatever the background.
  HWY_INLINE RowSum(const float* panel, Index rows) : is_empty_(rows == 0) {
    Vector sums[kVectors];
    TENON_UNROLL
    for (Vector& sum : sums) sum = zero();
    for (; rows > 0; --rows, panel += kVectors * kLanes) {
      TENON_UNROLL
      for (Index v = 0; v < kVectors; ++v) sums[v] = hn::Add(sums[v], load(panel + v * kLanes));
    }
    TENON_UNROLL
    for (Index v = 0; v < kVectors; ++v) store(sums[v], sum_ + v * kLanes);
  }

  HWY_INLINE void multiply(const float* backgrounds, Index at, Vector (&product)[kVectors]) const {
    TENON_UNROLL
    for (Vector& each : product) each = zero();
    if (is_empty_) return;
    TENON_UNROLL
    for (Index v = 0; v < kVectors; ++v) {
      product[v] = hn::MulAdd(splat(backgrounds[at]), load(sum_ + v * kLanes), product[v]);
    }
  }

 private:
  float sum_[kVectors * kLanes];
  bool is_empty_;
};

HWY_INLINE bool any_background(const float* backgrounds, Range range) {
  return backgrounds != nullptr && count_nonzeros(backgrounds + range.first, range.size()) > 0;
}

// sums += the sum over the entries of value · panel[position].
template <Index kVectors>
HWY_INLINE void add_listed_rows(const Entries list, const float* panel, Vector (&sums)[kVectors]) {
  Vector others[kVectors];
  TENON_UNROLL
  for (Vector& other : others) other = zero();
  for_entries<kVectors>(list, panel,
                        [&](Index, Vector value, const float* row, Index chain) TENON_INLINE {
                          TENON_UNROLL
                          for (Index v = 0; v < kVectors; ++v) {
                            Vector& sum = chain == 0 ? sums[v] : others[v];
                            sum = hn::MulAdd(value, load(row + v * kLanes), sum);
                          }
                        });
  if constexpr (has_two_chains(kVectors)) {
    TENON_UNROLL
    for (Index v = 0; v < kVectors; ++v) sums[v] = hn::Add(sums[v], others[v]);
  }
}

// Also computes dots[entry] = old[entry] + weights · panel[position], lane by lane.
template <Index kVectors>
HWY_INLINE void add_listed_rows(const Entries list, const float* panel, Vector (&sums)[kVectors],
                                const float* weights, Rows<const float> old, float* dots) {
  // As many weights stay in registers as fit beside the sums.
  constexpr Index kHeld = kHas32Registers ? kVectors : std::min(kVectors, 12 - kVectors);
  constexpr Index kChains = kVectors > 4 ? 2 : 1;
  Vector held[kHeld];
  TENON_UNROLL
  for (Index v = 0; v < kHeld; ++v) held[v] = load(weights + v * kLanes);
  for_entries<kVectors>(
      list, panel, [&](Index entry, Vector value, const float* row, Index) TENON_INLINE {
        Vector dot[2] = {load(old[entry]), zero()};
        TENON_UNROLL
        for (Index v = 0; v < kVectors; ++v) {
          const Vector term = in_register(load(row + v * kLanes));
          sums[v] = hn::MulAdd(value, term, sums[v]);
          dot[v % kChains] =
              hn::MulAdd(v < kHeld ? held[v] : load(weights + v * kLanes), term, dot[v % kChains]);
        }
        store(kChains > 1 ? hn::Add(dot[0], dot[1]) : dot[0], dots + entry * kLanes);
      });
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
