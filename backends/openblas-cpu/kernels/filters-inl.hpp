// Between a convolution's canonical weights, [K, C, R, S], and the forms that its kernels use.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

void pack_by_tap(const Filters& part, const float* weight, const float* bias, float* packed,
                 Workspace space) {
  const Convolution& conv = *part.shape;
  const Rows<float> turned = Filters::Scratch(space, conv).by_tap;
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

// In place: the first 9 · C of 16 · C rows become [R, S, C].
void points_to_taps(const Filters& part, Rows<float> rows) {
  const Index channels = part.shape->channels;
  for (Index c = 0; c < channels; ++c) {
    for (Index k = 0; k < part.count; k += kLanes) {
      transform_square<PointsToFilter>(points_from(rows[c] + k, channels * rows.pitch),
                                       [&](Index r, Index s, Vector value) TENON_INLINE {
                                         store(value, rows[(3 * r + s) * channels + c] + k);
                                       });
    }
  }
}

void sum_shares(const Filters& part, float* shares, float* dweight, float* dbias, Workspace space) {
  const Convolution& conv = *part.shape;
  const Filters::Scratch sum(space, conv);
  const Index filter_pitch = conv.filter_pitch();
  const Index tap_pitch = conv.tap_pitch();
  const Index tap_rows = conv.tap_rows();
  const auto add = [](const float* term, Index count, float* total) TENON_INLINE {
    const auto plus = [](Vector a, Vector b) TENON_INLINE { return hn::Add(a, b); };
    transform(count, total, plus, total, term);
  };
  std::fill_n(sum.by_filter, part.count * filter_pitch, 0.0F);
  if (dbias != nullptr) std::fill_n(dbias + part.first, part.count, 0.0F);

  bool by_tap = false;
  for (Index i = 0; i < ConvShare(conv, shares).header->shares; ++i) {
    const ConvShare share(conv, shares + i * ConvShare::size(conv));
    if (dbias != nullptr) add(share.bias + part.first, part.count, dbias + part.first);
    if (share.header->by_filter) {
      add(share.by_filter + part.first * filter_pitch, part.count * filter_pitch, sum.by_filter);
    }
    if (!share.header->by_tap) continue;
    if (!std::exchange(by_tap, true)) std::fill_n(sum.by_tap.data, tap_rows * kLine, 0.0F);
    for (Index row = 0; row < tap_rows; ++row) {
      add(share.by_tap + row * tap_pitch + part.first, round_up(part.count, kLanes),
          sum.by_tap[row]);
    }
  }
  if (by_tap && conv.winograd()) points_to_taps(part, sum.by_tap);

  const Index depth = conv.depth();
  const Index run = conv.run();
  const int32_t* sources = conv.sources.data();
  const float* by_filter = sum.by_filter;
  for (Index filter = 0; filter < part.count; ++filter) {
    float* to = dweight + (part.first + filter) * depth;
    for (Index tap = 0; tap < depth; tap += run, by_filter += round_up(run, kLanes)) {
      for (Index i = 0; i < run; ++i) {
        to[sources[tap + i]] = by_filter[i] + (by_tap ? sum.by_tap[tap + i][filter] : 0);
      }
    }
  }
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
