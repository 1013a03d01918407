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
// A Xeon's L3 cache is so slow beside its AVX-512 units that inner loops must fetch what comes
// next, a line at a time. The AVX2 kernels are tuned for an EPYC, whose L3 cache keeps up.
constexpr bool kPrefetchesInLoops = kLanes == 16;

HWY_INLINE Vector zero() { return hn::Zero(kFloats); }
HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE auto splat_index(Index value) { return hn::Set(kInts, static_cast<int32_t>(value)); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, kFloats, to); }

// Stores part of a vector as a half, a quarter and so on. AVX2 has a masked store, but on AMD's
// cores it is many times slower than this.
template <class D>
HWY_INLINE void store_in_pieces(D /*d*/, hn::Vec<D> value, float* to, Index count) {
  if constexpr (hn::MaxLanes(D()) > 1) {
    const hn::Half<D> half;
    constexpr Index kHalf = hn::MaxLanes(hn::Half<D>());
    auto rest = hn::LowerHalf(half, value);
    if ((count & kHalf) != 0) {
      hn::StoreU(rest, half, to);
      rest = UpperHalf(half, value);
    }
    store_in_pieces(half, rest, to + (count & kHalf), count);
  }
}

// These two touch only the first `count` elements. The other lanes load as zero.
HWY_INLINE Vector load(const float* from, Index count) {
  if (count >= kLanes) return load(from);
  if constexpr (kLanes >= 8) return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
  float lanes[kLanes];
  TENON_UNROLL
  for (Index lane = 0; lane < kLanes; ++lane) lanes[lane] = lane < count ? from[lane] : 0;
  return load(lanes);
}

HWY_INLINE void store(Vector value, float* to, Index count) {
  if (count >= kLanes) return store(value, to);
  if constexpr (kLanes == 16)
    return hn::BlendedStore(value, hn::FirstN(kFloats, count), kFloats, to);
  store_in_pieces(kFloats, value, to, count);
}

// Calls body(start, lanes) for each vector of a range. All but the last call have a constant size.
template <class Body>
HWY_INLINE void for_vectors(Index count, const Body& body) {
  Index at = 0;
  for (; at + kLanes <= count; at += kLanes) body(at, kLanes);
  if (at < count) body(at, count - at);
}

// Calls body.operator()<count>(), so that arrays of `count` vectors can live in registers.
template <Index kMax, class Body>
HWY_INLINE void dispatch_constant(Index count, const Body& body) {
  if constexpr (kMax > 1) {
    if (count < kMax) return dispatch_constant<kMax - 1>(count, body);
  }
  body.template operator()<kMax>();
}

// Calls body(i) for each i below kCount. GCC ignores TENON_UNROLL on a loop as large as a
// product's.
template <Index kCount, class Body>
HWY_INLINE void for_constants(const Body& body) {
  if constexpr (kCount > 0) {
    for_constants<kCount - 1>(body);
    body(kCount - 1);
  }
}

// Returns the size that splits `count` evenly into the fewest parts of at most `most`.
HWY_INLINE Index balanced_size(Index count, Index most) {
  return ceil_div(count, ceil_div(count, most));
}

HWY_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

HWY_INLINE void prefetch_to_l1(const void* address) { __builtin_prefetch(address, 0, 3); }

// For a list that pays only where inner loops fetch it.
HWY_INLINE Prefetcher* if_it_pays(Prefetcher& upcoming) {
  return kPrefetchesInLoops ? &upcoming : nullptr;
}

// For floats that another core may have read. A store would wait for each line in turn to be taken
// back from it.
HWY_INLINE void prefetch_to_write(const void* first, Index count) {
  for (Index at = 0; at < count; at += kLine) {
    const float* line = static_cast<const float*>(first) + at;
#if HWY_ARCH_X86  // the builtin gives this instruction only with -mprfchw
    asm volatile("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(line, 1);
#endif
  }
}

// Stops the compiler from loading a vector again for each use.
HWY_INLINE Vector in_register(Vector x) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  asm("" : "+v"(x.raw));
#endif
  return x;
}

// sum += a · b, in the register that holds the sum. In an unrolled loop GCC would move the sums
// from register to register.
HWY_INLINE void accumulate(Vector& sum, Vector a, Vector b) {
#if HWY_TARGET == HWY_AVX3
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// Hides where a pointer or an offset came from. The compiler would otherwise keep many values that
// follow from it, and spill the registers of an inner loop for them.
template <class T>
HWY_INLINE T opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

// ReLU that propagates NaN, which hn::Max does not promise.
HWY_INLINE Vector rectify(Vector x) { return hn::IfThenZeroElse(hn::Le(x, zero()), x); }

// A NaN is not zero.
HWY_INLINE auto is_nonzero(Vector x) { return hn::Not(hn::Eq(x, zero())); }

class FiniteCheck {
 public:
  HWY_INLINE FiniteCheck() : seen_(zero()) {}
  HWY_INLINE void add(Vector x) { seen_ = hn::Or(seen_, hn::Sub(x, x)); }
  [[nodiscard]] HWY_INLINE bool passed() const {
    return hn::AllTrue(kFloats, hn::Eq(seen_, zero()));
  }

 private:
  Vector seen_;  // x - x is zero, or else a NaN, whose bits survive the Or
};

HWY_INLINE Index count_nonzeros(const float* x, Index count, float background = 0) {
  Index found = 0;
  for_vectors(count, [&](Index at, Index lanes) TENON_INLINE {
    auto differs = is_nonzero(hn::Sub(load(x + at, lanes), splat(background)));
    if (lanes < kLanes) differs = hn::And(differs, hn::FirstN(kFloats, lanes));
    found += static_cast<Index>(hn::CountTrue(kFloats, differs));
  });
  return found;
}

// The set lanes of each mask of up to eight lanes. Highway 1.0's Compress has such a table too, but
// copies it to the stack at every call.
constexpr auto kSetLanes = [] {
  std::array<std::array<uint8_t, kLanes>, size_t{1} << std::min<Index>(kLanes, 8)> table{};
  for (size_t mask = 0; mask < table.size(); ++mask) {
    for (size_t rest = mask, at = 0; rest != 0; rest &= rest - 1) {
      table[mask][at++] = static_cast<uint8_t>(std::countr_zero(rest));
    }
  }
  return table;
}();

// Returns the indices of the set lanes, in order. The remaining lanes are unspecified.
HWY_INLINE hn::Vec<Ints> lanes_set_in(hn::Mask<Floats> mask) {
  if constexpr (kLanes > 8) return hn::Compress(hn::Iota(kInts, 0), hn::RebindMask(kInts, mask));
  uint8_t bits[8];
  hn::StoreMaskBits(kFloats, mask, bits);
  return hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<uint8_t, Floats>(), kSetLanes[bits[0]].data()));
}

// Lists the non-zeros of x[count] - background, and returns their number. An element's position is
// `first` plus its label, or plus its index if `labels` is null. May write one vector past the end
// of both lists, and read one vector past the end of `labels`.
HWY_INLINE Index compress(const float* x, const int32_t* labels, Index count, Index first,
                          float* values, int32_t* positions, float background = 0) {
  Index found = 0;
  auto base = splat_index(first);
  for_vectors(count, [&](Index at, Index lanes) TENON_INLINE {
    const Vector value = hn::Sub(load(x + at, lanes), splat(background));
    auto keep = is_nonzero(value);
    if (lanes < kLanes) keep = hn::And(keep, hn::FirstN(kFloats, lanes));
    auto position = lanes_set_in(keep);
    store(hn::TableLookupLanes(value, hn::IndicesFromVec(kFloats, position)), values + found);
    if (labels != nullptr) {
      position =
          hn::TableLookupLanes(hn::LoadU(kInts, labels + at), hn::IndicesFromVec(kInts, position));
    }
    hn::StoreU(hn::Add(base, position), kInts, positions + found);
    if (labels == nullptr) base = hn::Add(base, splat_index(kLanes));
    found += static_cast<Index>(hn::CountTrue(kFloats, keep));
  });
  return found;
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
