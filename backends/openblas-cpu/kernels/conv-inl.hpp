// Direct convolution. Behind ReLU and pooling nearly all of dy is zero, and the backward pass then
// visits only the windows that won.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// Calls body(offset without padding, offset with it, count) for each contiguous run of pixels.
template <class Body>
HWY_INLINE void for_lines(const Convolution& conv, Index images, const Body& body) {
  if (!conv.has_padding()) return body(0, 0, images * conv.size());
  const Index count = conv.across.extent * conv.channels;
  const Index corner = conv.down.padding * conv.line() + conv.across.padding * conv.channels;
  for (Index n = 0; n < images; ++n) {
    for (Index h = 0; h < conv.down.extent; ++h) {
      body(n * conv.size() + h * count, n * conv.padded_size() + corner + h * conv.line(), count);
    }
  }
}

// Returns whether x is all finite.
bool pad(const Convolution& conv, Index images, const float* x, float* padded) {
  bool finite = true;
  Index filled = 0;
  for_lines(conv, images, [&](Index from, Index to, Index count) TENON_INLINE {
    std::fill(padded + filled, padded + to, 0.0F);
    finite &= copy(x + from, count, padded + to);
    filled = to + count;
  });
  std::fill(padded + filled, padded + images * conv.padded_size() + kLanes, 0.0F);
  return finite;
}

// ---- Forward ----

void conv_forward(const ConvForward& job, Workspace space) {
  const Convolution& conv = *job.shape;
  const ConvForward::Scratch scratch(space, conv);
  if (conv.has_padding()) pad(conv, job.images, job.x, scratch.x);
  const bool pooled = job.pool != nullptr;
  const Rows<const float> weights = {job.weights, conv.tap_pitch()};
  multiply({.rows = job.images * conv.stops(),
            .depth = conv.depth(),
            .columns = pooled ? round_up(conv.filters, kLanes) : conv.filters,
            .a = conv.has_padding() ? scratch.x : job.x,
            .a_rows = listed(conv.origins),
            .a_depth = conv.taps.data(),
            .b = weights,
            .c = pooled ? scratch.y.data : job.y,
            .c_rows = strided(pooled ? scratch.y.pitch : conv.filters),
            .bias = weights[conv.depth()],
            .relu = job.relu && !pooled});
  for (Index n = 0; pooled && n < job.images; ++n) {
    const Index out = n * job.pool->stops() * conv.filters;
    max_pool(*job.pool, {scratch.y[n * conv.stops()], scratch.y.pitch}, job.relu, job.y + out,
             job.winners != nullptr ? job.winners + out : nullptr);
  }
}

// ---- Backward, sparse ----

// The windows in which one filter's gradient is not zero.
struct WindowList {
  const float* values;
  const int32_t* origins;
  Index count;
};

constexpr Index kStripVectors = 9;

// gradient[v] += the sum over the list of value · x[origin + strips[v]]
template <Index kVectors>
HWY_INLINE void gather_windows(WindowList list, const float* x, const int32_t* strips,
                               float* gradient) {
  const float* from[kVectors];
  Vector sums[kVectors];
  TENON_UNROLL
  for (Index v = 0; v < kVectors; ++v) {
    from[v] = x + strips[v];
    sums[v] = load(gradient + v * kLanes);
  }
  for (Index entry = 0; entry < list.count; ++entry) {
    const Vector value = splat(list.values[entry]);
    const Index origin = list.origins[entry];
    TENON_UNROLL
    for (Index v = 0; v < kVectors; ++v) {
      sums[v] = hn::MulAdd(value, load(from[v] + origin), sums[v]);
    }
  }
  TENON_UNROLL
  for (Index v = 0; v < kVectors; ++v) store(sums[v], gradient + v * kLanes);
}

// dx[origin + strips[v]] += value · filter[v], for each of the list
template <Index kVectors>
HWY_INLINE void scatter_windows(WindowList list, const float* filter, const int32_t* strips,
                                float* dx) {
  float* to[kVectors];
  Vector weights[kVectors];
  TENON_UNROLL
  for (Index v = 0; v < kVectors; ++v) {
    to[v] = dx + strips[v];
    weights[v] = load(filter + v * kLanes);
  }
  for (Index entry = 0; entry < list.count; ++entry) {
    const Vector value = splat(list.values[entry]);
    const Index origin = list.origins[entry];
    TENON_UNROLL
    for (Index v = 0; v < kVectors; ++v) {
      store(hn::MulAdd(value, weights[v], load(to[v] + origin)), to[v] + origin);
    }
  }
}

// Returns dy as planar or not, whichever is asked for.
const float* dy_as(bool planar, const ConvBackward& job, float* spare) {
  if (planar == job.planar) return job.dy;
  const Index rows = planar ? job.spots : job.shape->filters;
  const Index columns = planar ? job.shape->filters : job.spots;
  for (Index at = 0; at < job.images * rows * columns; at += rows * columns) {
    transpose({job.dy + at, columns}, rows, columns, {spare + at, rows});
  }
  return spare;
}

HWY_INLINE WindowList list_windows(const ConvBackward& job, const ConvBackward::Scratch& scratch,
                                   const float* planar_dy, Index filter, Index stops) {
  const Index filters = job.shape->filters;
  Index count = 0;
  for (Index n = 0; n < job.images; ++n) {
    const Index first_spot = n * job.spots;
    const Index end =
        count + compress(planar_dy + first_spot * filters + filter * job.spots, job.spots,
                         first_spot, scratch.values + count, scratch.places + count);
    for (; count < end; ++count) {
      const Index spot = scratch.places[count];
      const Index pixel =
          job.winners != nullptr ? n * stops + job.winners[spot * filters + filter] : spot;
      scratch.places[count] = job.shape->origins[pixel];
    }
  }
  return {scratch.values, scratch.places, count};
}

void backward_by_winners(const ConvBackward& job, const ConvBackward::Scratch& scratch) {
  const Convolution& conv = *job.shape;
  const float* dy = dy_as(true, job, scratch.turned);
  const Index strips = std::ssize(conv.strips);
  const Index part = even_part(strips, kStripVectors);
  const Index stops = conv.stops();
  float* gradient = nullptr;
  float* bias = nullptr;
  if (job.share != nullptr) {
    const ConvShare share(conv, job.share);
    if (!share.header->by_filter) std::fill_n(share.by_filter, conv.by_filter_size(), 0.0F);
    share.header->by_filter = true;
    gradient = share.by_filter;
    bias = share.bias;
  }
  for (Index filter = 0; filter < conv.filters; ++filter) {
    const WindowList list = list_windows(job, scratch, dy, filter, stops);
    if (list.count == 0) continue;
    for (Index first = 0; first < strips; first += part) {
      const Index at = (filter * strips + first) * kLanes;
      const int32_t* offsets = conv.strips.data() + first;
      const Index vectors = std::min(part, strips - first);
      with_constant<kStripVectors>(vectors, [&]<Index kVectors>() TENON_INLINE {
        if (gradient != nullptr) gather_windows<kVectors>(list, scratch.x, offsets, gradient + at);
        if (job.dx != nullptr)
          scatter_windows<kVectors>(list, job.weights + at, offsets, scratch.dx);
      });
    }
    if (bias == nullptr) continue;
    Vector sum = zero();
    for_vectors(list.count, [&](Index at, Index lanes) TENON_INLINE {
      sum = hn::Add(sum, load(list.values + at, lanes));
    });
    bias[filter] += hn::GetLane(hn::SumOfLanes(kFloats, sum));
  }
}

// ---- Backward, dense ----

// The gradient of every output pixel, in rows that can be read in whole vectors.
Rows<const float> dense_dy(const ConvBackward& job, const ConvBackward::Scratch& scratch) {
  const Convolution& conv = *job.shape;
  const Index pixels = job.images * conv.stops();
  const float* dy = dy_as(false, job, scratch.turned);
  if (job.winners != nullptr) {
    std::fill_n(scratch.dy.data, pixels * scratch.dy.pitch, 0.0F);
    for (Index n = 0; n < job.images; ++n) {
      const Index at = n * job.spots * conv.filters;
      add_to_winners(dy + at, job.winners + at, job.spots, conv.filters,
                     {scratch.dy[n * conv.stops()], scratch.dy.pitch});
    }
  } else if (conv.filters == scratch.dy.pitch) {
    return {dy, conv.filters};
  } else {
    for (Index pixel = 0; pixel < pixels; ++pixel, dy += conv.filters) {
      for_vectors(conv.filters, [&](Index at, Index lanes) TENON_INLINE {
        store(load(dy + at, lanes), scratch.dy[pixel] + at);
      });
    }
  }
  return {scratch.dy.data, scratch.dy.pitch};
}

void backward_by_products(const ConvBackward& job, const ConvBackward::Scratch& scratch) {
  const Convolution& conv = *job.shape;
  const Index pixels = job.images * conv.stops();
  const Rows<const float> dy = dense_dy(job, scratch);
  if (job.share != nullptr) {
    const ConvShare share(conv, job.share);
    multiply({.rows = conv.depth(),
              .depth = pixels,
              .columns = round_up(conv.filters, kLanes),
              .a = scratch.x,
              .a_rows = listed(conv.taps),
              .a_depth = conv.origins.data(),
              .b = dy,
              .c = share.by_tap,
              .c_rows = strided(conv.tap_pitch()),
              .add = share.header->by_tap});
    share.header->by_tap = true;
    add_rows(dy, pixels, conv.filters, share.bias);
  }
  // Each pixel adds to its whole window, a row of the window at a time: any stride costs the same.
  for (Index r = 0; job.dx != nullptr && r < conv.down.window; ++r) {
    multiply({.rows = pixels,
              .depth = conv.filters,
              .columns = conv.run(),
              .a = dy.data,
              .a_rows = strided(dy.pitch),
              .b = {job.weights + r * conv.run_pitch(), conv.filter_pitch()},
              .c = scratch.dx + r * conv.line(),
              .c_rows = listed(conv.origins),
              .add = true});
  }
}

// ---- Backward ----

// Weighs the two methods in multiply-adds of a dense tile, of which a core does two a cycle.
bool winners_pay(const ConvBackward& job) {
  const Convolution& conv = *job.shape;
  const Index elements = job.images * job.spots * conv.filters;
  const Index pixels = job.images * conv.stops();
  const Index strips = std::ssize(conv.strips);
  Index dense = job.winners != nullptr ? 4 * elements : 0;
  Index each_nonzero = 8;
  if (job.share != nullptr) {
    dense += pixels * conv.depth() * ceil_div(conv.filters, kLanes);
    each_nonzero += 3 * strips;
  }
  if (job.dx != nullptr) {
    dense += pixels * strips * (conv.filters + 4);
    each_nonzero += 5 * strips;
  }
  const Index most = (dense - (job.planar ? 1 : 2) * elements) / each_nonzero;

  constexpr Index kStretch = 1024;  // between looks at the count
  FiniteCheck check;
  Index nonzeros = 0;
  for (Index first = 0; first < elements && nonzeros <= most; first += kStretch) {
    for_vectors(std::min(kStretch, elements - first), [&](Index at, Index lanes) TENON_INLINE {
      const Vector value = load(job.dy + first + at, lanes);
      check.see(value);
      nonzeros += static_cast<Index>(hn::CountTrue(kFloats, is_nonzero(value)));
    });
  }
  return nonzeros <= most && check.passed();
}

Path conv_backward(const ConvBackward& job, Workspace space) {
  const Convolution& conv = *job.shape;
  const ConvBackward::Scratch scratch(space, conv, job.spots);
  bool finite = job.finite;
  if (job.share != nullptr) finite &= pad(conv, job.images, job.x, scratch.x);
  if (job.dx != nullptr) std::fill_n(scratch.dx, job.images * conv.padded_size() + kLanes, 0.0F);

  const bool sparse = finite && winners_pay(job);
  if (sparse) {
    backward_by_winners(job, scratch);
  } else {
    backward_by_products(job, scratch);
  }

  if (job.dx != nullptr) {
    for_lines(conv, job.images, [&](Index to, Index from, Index count) TENON_INLINE {
      if (job.gated) return gate(scratch.x + from, scratch.dx + from, count, 1, job.dx + to);
      copy(scratch.dx + from, count, job.dx + to);
    });
  }
  return sparse ? Path::kSparse : Path::kDense;
}

void conv_sum(const ConvSum& job, Workspace space) {
  const Convolution& conv = *job.shape;
  const ConvSum::Scratch sum(space, conv, job.filters);
  const Index depth = conv.depth();
  const Index filter_pitch = conv.filter_pitch();
  const Index tap_pitch = conv.tap_pitch();
  const auto add = [](const float* part, Index count, float* total) TENON_INLINE {
    const auto plus = [](Vector a, Vector b) TENON_INLINE { return hn::Add(a, b); };
    transform(count, total, plus, total, part);
  };
  std::fill_n(sum.by_filter, job.filters * filter_pitch, 0.0F);
  std::fill_n(sum.by_tap.data, depth * sum.by_tap.pitch, 0.0F);
  if (job.dbias != nullptr) std::fill_n(job.dbias + job.first, job.filters, 0.0F);

  for (Index i = 0; i < ConvShare(conv, job.shares).header->shares; ++i) {
    const ConvShare share(conv, job.shares + i * ConvShare::size(conv));
    if (job.dbias != nullptr) add(share.bias + job.first, job.filters, job.dbias + job.first);
    if (share.header->by_filter) {
      add(share.by_filter + job.first * filter_pitch, job.filters * filter_pitch, sum.by_filter);
    }
    for (Index tap = 0; share.header->by_tap && tap < depth; ++tap) {
      add(share.by_tap + tap * tap_pitch + job.first, job.filters, sum.by_tap[tap]);
    }
  }

  const Index run = conv.run();
  const float* by_filter = sum.by_filter;
  for (Index filter = 0; filter < job.filters; ++filter) {
    float* dweight = job.dweight + (job.first + filter) * depth;
    for (Index tap = 0; tap < depth; tap += run, by_filter += round_up(run, kLanes)) {
      for (Index i = 0; i < run; ++i) {
        dweight[conv.sources[tap + i]] = by_filter[i] + sum.by_tap[tap + i][filter];
      }
    }
  }
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
