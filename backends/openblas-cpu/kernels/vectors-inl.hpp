// The vector type of this instruction set, and the few idioms that every family uses.

// For lambdas, which do not inherit the instruction set of the function around them.
#define TENON_INLINE HWY_ATTR __attribute__((always_inline))
// For loops over arrays of vectors, which stay in registers only when every index is a constant.
#define TENON_UNROLL _Pragma("GCC unroll 16")

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kLine>;
using Ints = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr Ints kInts;
constexpr Index kLanes = hn::MaxLanes(kFloats);
constexpr bool kHas32Registers = kLanes == 16 || HWY_ARCH_ARM_A64;

HWY_INLINE Vector zero() { return hn::Zero(kFloats); }
HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, kFloats, to); }

// These two touch only the first `count` elements. The other lanes load as zero.
HWY_INLINE Vector load(const float* from, Index count) {
  if (count >= kLanes) return load(from);
#if HWY_MEM_OPS_MIGHT_FAULT
  float lanes[kLanes] = {};
  std::memcpy(lanes, from, count * sizeof(float));
  return load(lanes);
#else
  return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
#endif
}

HWY_INLINE void store(Vector value, float* to, Index count) {
  if (count >= kLanes) return store(value, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  float lanes[kLanes];
  store(value, lanes);
  std::memcpy(to, lanes, count * sizeof(float));
#else
  hn::BlendedStore(value, hn::FirstN(kFloats, count), kFloats, to);
#endif
}

// Calls body(start, lanes) for each vector of a range. All but the last call have a constant size.
template <class Body>
HWY_INLINE void for_vectors(Index count, const Body& body) {
  Index at = 0;
  for (; at + kLanes <= count; at += kLanes) body(at, kLanes);
  if (at < count) body(at, count - at);
}

// Calls body.operator()<count>(), so that arrays of `count` vectors can live in registers.
template <Index kMost, class Body>
HWY_INLINE void with_constant(Index count, const Body& body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, body);
  }
  body.template operator()<kMost>();
}

// Cuts `count` into as few parts of at most `most` as it can, all of about one size.
HWY_INLINE Index even_part(Index count, Index most) {
  return ceil_div(count, ceil_div(count, most));
}

HWY_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

HWY_INLINE void prefetch_to_l1(const void* address) { __builtin_prefetch(address, 0, 3); }

// Keeps a NaN, which Max need not.
HWY_INLINE Vector rectify(Vector x) { return hn::IfThenZeroElse(hn::Le(x, zero()), x); }

// A NaN is not zero.
HWY_INLINE auto is_nonzero(Vector x) { return hn::Not(hn::Eq(x, zero())); }

class FiniteCheck {
 public:
  HWY_INLINE FiniteCheck() : seen_(zero()) {}
  HWY_INLINE void see(Vector x) { seen_ = hn::Or(seen_, hn::Sub(x, x)); }
  [[nodiscard]] HWY_INLINE bool passed() const {
    return hn::AllTrue(kFloats, hn::Eq(seen_, zero()));
  }

 private:
  Vector seen_;  // x - x is zero, or else a NaN, whose bits survive the Or
};

HWY_INLINE Index count_nonzeros(const float* x, Index count) {
  Index found = 0;
  for_vectors(count, [&](Index at, Index lanes) TENON_INLINE {
    found += static_cast<Index>(hn::CountTrue(kFloats, is_nonzero(load(x + at, lanes))));
  });
  return found;
}

// Lists the elements of x[count] that are not zero, and returns how many there are. An element's
// place is `first` plus its label, or without labels its index. May write one vector past the end
// of both lists, and read as far past the labels.
HWY_INLINE Index compress(const float* x, const int32_t* labels, Index count, Index first,
                          float* values, int32_t* places) {
  Index found = 0;
  const auto base = hn::Set(kInts, static_cast<int32_t>(first));
  auto index = hn::Iota(kInts, 0);
  for_vectors(count, [&](Index at, Index lanes) TENON_INLINE {
    const Vector value = load(x + at, lanes);
    const auto keep = is_nonzero(value);
    const auto place = hn::Add(base, labels != nullptr ? hn::LoadU(kInts, labels + at) : index);
    store(hn::Compress(value, keep), values + found);
    hn::StoreU(hn::Compress(place, hn::RebindMask(kInts, keep)), kInts, places + found);
    found += static_cast<Index>(hn::CountTrue(kFloats, keep));
    index = hn::Add(index, hn::Set(kInts, kLanes));
  });
  return found;
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
