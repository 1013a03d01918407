// Between a convolution's canonical weights, [K, C, R, S], and the forms that its kernels use.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

void pack_by_tap(const Filters& part, const float* weight, const float* bias, float* packed,
                 Workspace space) {
  const Convolution& conv = *part.shape;
  const Rows<float> turned = Filters::Scratch(space, conv).turned;
  const Index depth = conv.depth();
  if (part.count < kLine) std::fill_n(turned.data, depth * kLine, 0.0F);
  transpose({weight + part.first * depth, depth}, part.count, depth, turned);
  for_vectors(part.count, [&](Index k, Index lanes) TENON_INLINE {
    const Rows<float> to = {packed + part.first + k, conv.tap_pitch()};
    store(bias != nullptr ? load(bias + part.first + k, lanes) : zero(), to[conv.tap_rows()]);
    if (!conv.winograd()) {
      for (Index tap = 0; tap < depth; ++tap) store(load(turned[conv.sources[tap]] + k), to[tap]);
      return;
    }
    for (Index c = 0; c < conv.channels; ++c) {
      transform_square<FilterToPoints>(
          [&](Index r, Index s) TENON_INLINE { return load(turned[9 * c + 3 * r + s] + k); },
          points_into(to[c], conv.channels * to.pitch));
    }
  });
}

bool pack_by_filter(const Filters& part, const float* weight, float* packed) {
  const Convolution& conv = *part.shape;
  const Rows<const float> filters = {weight, conv.depth()};
  const Index run = conv.run();
  const Index channel_pitch = conv.channel_pitch();
  for (Index filter = part.first; filter < part.first + part.count; ++filter) {
    const Rows<float> to = {packed + filter * conv.filter_pitch(), conv.run_pitch()};
    const float* from = filters[filter];
    for (Index r = 0; r < conv.down.window; ++r) {
      const int32_t* sources = conv.sources.data() + r * run;
      store(zero(), to[r + 1] - kLanes);
      for (Index i = 0; i < run; ++i) to[r][i] = from[sources[i]];
    }
    if (!conv.winograd()) continue;
    float* points = packed + conv.by_filter_size() + filter * channel_pitch;
    for_vectors(conv.channels, [&](Index c, Index lanes) TENON_INLINE {
      transform_square<FilterToPoints>(
          [&](Index r, Index s) TENON_INLINE { return load(to[r] + s * conv.channels + c, lanes); },
          points_into(points + c, conv.filters * channel_pitch));
    });
  }
  return all_finite(filters[part.first], part.count * filters.pitch);
}

HWY_INLINE void add_to(float* total, const float* term, Index count) {
  const auto plus = [](Vector a, Vector b) TENON_INLINE { return hn::Add(a, b); };
  transform(count, total, plus, total, term);
}

// Calls body(share) for each ConvShare, in order.
template <class Body>
HWY_INLINE void for_shares(const Convolution& conv, float* shares, const Body& body) {
  const Index size = ConvShare::size(conv);
  const Index count = ConvShare(conv, shares).header->shares;
  for (Index i = 0; i < count; ++i) body(ConvShare(conv, shares + i * size));
}

// dweight = the sum of what the dense kernels left.
void sum_by_tap(const Filters& part, float* shares, const Filters::Scratch& sum, float* dweight) {
  constexpr Index kRowsAhead = 16;
  const Convolution& conv = *part.shape;
  const Index rows = conv.tap_rows();
  const Index width = round_up(part.count, kLanes);
  bool any = false;
  for_shares(conv, shares, [&](const ConvShare& share) TENON_INLINE {
    if (!share.header->by_tap) return;
    if (!std::exchange(any, true)) std::fill_n(sum.by_tap.data, rows * kLine, 0.0F);
    const Rows<const float> terms = {share.by_tap + part.first, conv.tap_pitch()};
    for (Index row = 0; row < rows; ++row) {
      prefetch_to_l1(terms[row + kRowsAhead]);
      add_to(sum.by_tap[row], terms[row], width);
    }
  });
  if (!any) {
    std::fill_n(dweight, part.count * conv.depth(), 0.0F);
    return;
  }
  for (Index k = 0; k < width; k += kLanes) {
    for (Index c = 0; conv.winograd() && c < conv.channels; ++c) {
      transform_square<PointsToFilter>(points_from(sum.by_tap[c] + k, conv.channels * kLine),
                                       [&](Index r, Index s, Vector value) TENON_INLINE {
                                         store(value, sum.turned[9 * c + 3 * r + s] + k);
                                       });
    }
    for (Index tap = 0; !conv.winograd() && tap < rows; ++tap) {
      store(load(sum.by_tap[tap] + k), sum.turned[conv.sources[tap]] + k);
    }
  }
  transpose({sum.turned.data, kLine}, conv.depth(), part.count, {dweight, conv.depth()});
}

// dweight += the sum of what the sparse kernels left.
void add_by_filter(const Filters& part, float* shares, float* sum, float* dweight) {
  const Convolution& conv = *part.shape;
  const Index size = part.count * conv.filter_pitch();
  bool any = false;
  for_shares(conv, shares, [&](const ConvShare& share) TENON_INLINE {
    if (!share.header->by_filter) return;
    if (!std::exchange(any, true)) std::fill_n(sum, size, 0.0F);
    add_to(sum, share.by_filter + part.first * conv.filter_pitch(), size);
  });
  const Index depth = conv.depth();
  const Index run = conv.run();
  const int32_t* sources = conv.sources.data();
  for (Index filter = 0; any && filter < part.count; ++filter, dweight += depth) {
    for (Index tap = 0; tap < depth; tap += run, sum += round_up(run, kLanes)) {
      for (Index i = 0; i < run; ++i) dweight[sources[tap + i]] += sum[i];
    }
  }
}

void sum_shares(const Filters& part, float* shares, float* dweight, float* dbias, Workspace space) {
  const Convolution& conv = *part.shape;
  const Filters::Scratch scratch(space, conv);
  sum_by_tap(part, shares, scratch, dweight + part.first * conv.depth());
  add_by_filter(part, shares, scratch.by_filter, dweight + part.first * conv.depth());
  if (dbias == nullptr) return;
  std::fill_n(dbias + part.first, part.count, 0.0F);
  for_shares(conv, shares, [&](const ConvShare& share) TENON_INLINE {
    add_to(dbias + part.first, share.bias + part.first, part.count);
  });
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
