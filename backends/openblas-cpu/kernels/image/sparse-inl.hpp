// A convolution's gradients for a sparse dy. After ReLU and max pooling few elements of dy are
// non-zero. Each adds one window of x to a filter's gradient, and one filter to dx. The convolution
// has one group.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// The windows in which one filter's gradient is not zero.
struct WindowList {
  const float* values;
  const int32_t* origins;
  Index count;
};

constexpr Index kStripVectors = 10;

// Calls body(value, v, the place of strip v) for each window of the list, which is not empty.
template <Index kVectors, class T, class Body>
HWY_INLINE void for_listed_strips(WindowList list, T* image, const int32_t* strips,
                                  const Body& body) {
  T* starts[kVectors];
  TENON_UNROLL
  for (Index v = 0; v < kVectors; ++v) starts[v] = opaque(image + strips[v]);
  const float* values = opaque(list.values + list.count);
  const int32_t* origins = opaque(list.origins + list.count);
  Index entry = -list.count;
  do {
    const Vector value = splat(values[entry]);
    const Index origin = opaque(Index{origins[entry]});
    TENON_UNROLL
    for (Index v = 0; v < kVectors; ++v) body(value, v, starts[v] + origin);
  } while (++entry != 0);
}

// gradient[v] += the sum over the list of value · x[origin + strips[v]]
template <Index kVectors>
HWY_NOINLINE void gather_windows(WindowList list, const float* x, const int32_t* strips,
                                 float* gradient) {
  Vector sums[kVectors];
  TENON_UNROLL
  for (Index v = 0; v < kVectors; ++v) sums[v] = load(gradient + v * kLanes);
  for_listed_strips<kVectors>(list, x, strips,
                              [&](Vector value, Index v, const float* strip) TENON_INLINE {
                                sums[v] = hn::MulAdd(value, load(strip), sums[v]);
                              });
  TENON_UNROLL
  for (Index v = 0; v < kVectors; ++v) store(sums[v], gradient + v * kLanes);
}

// dx[origin + strips[v]] += value · filter[v], for each of the list
template <Index kVectors>
HWY_NOINLINE void scatter_windows(WindowList list, const float* filter, const int32_t* strips,
                                  float* dx) {
  Vector weights[kVectors];
  TENON_UNROLL
  for (Index v = 0; v < kVectors; ++v) weights[v] = load(filter + v * kLanes);
  for_listed_strips<kVectors>(list, dx, strips,
                              [&](Vector value, Index v, float* strip) TENON_INLINE {
                                store(hn::MulAdd(value, weights[v], load(strip)), strip);
                              });
}

// Transposes each image of dy or its indices from channels-last to planar, or back.
const float* transpose_images(const ConvBackward& job, const float* from, bool to_planar,
                              float* to) {
  const Index rows = to_planar ? job.form.pixels : job.shape->y_pitch();
  const Index columns = to_planar ? job.shape->y_pitch() : job.form.pixels;
  for (Index at = 0; at < job.images * rows * columns; at += rows * columns) {
    transpose({from + at, columns}, rows, columns, {to + at, rows});
  }
  return to;
}

const int32_t* indices_in_layout(const ConvBackward& job, bool planar, float* scratch) {
  if (job.indices == nullptr || job.form.planar_indices == planar) return job.indices;
  return reinterpret_cast<const int32_t*>(
      transpose_images(job, reinterpret_cast<const float*>(job.indices), planar, scratch));
}

HWY_NOINLINE void list_windows(const ConvBackward& job, Range filters,
                               const ConvBackward::Scratch& scratch) {
  const Convolution& conv = *job.shape;
  const float* dy =
      job.form.planar ? job.dy : transpose_images(job, job.dy, true, scratch.transposed);
  const int32_t* indices = indices_in_layout(job, true, scratch.indices);
  const Index pixels = job.form.pixels;
  const Index output_pixels = conv.output_pixels();
  float* values = scratch.values;
  int32_t* origins = scratch.origins;
  Index count = 0;
  for (Index filter = filters.first; filter < filters.end; ++filter) {
    scratch.starts[filter] = static_cast<int32_t>(count);
    for (Index n = 0; n < job.images; ++n) {
      const Index at = (n * conv.filters + filter) * pixels;
      count += compress(dy + at, offset_or_null(indices, at), pixels, n * output_pixels,
                        values + count, origins + count);
    }
  }
  scratch.starts[filters.end] = static_cast<int32_t>(count);
  const int32_t* table = conv.slice.origins.data();
  HWY_UNROLL(4)
  for (Index entry = 0; entry < count; ++entry) origins[entry] = table[origins[entry]];
}

HWY_INLINE WindowList list_of(const ConvBackward::Scratch& scratch, Index filter) {
  const Index start = scratch.starts[filter];
  return {scratch.values + start, scratch.origins + start, scratch.starts[filter + 1] - start};
}

// Calls body.operator()<vectors>(list, strips, their offset in the slice's filters), for a few
// strips of each filter at a time.
template <class Body>
HWY_INLINE void for_strips(const Convolution& conv, Index slice, Range filters,
                           const ConvBackward::Scratch& scratch, Prefetcher& upcoming,
                           const Body& body) {
  const Index pitch = conv.filter_pitch(slice);
  const std::span<const int32_t> all = conv.strips_of(slice);
  for_chunks({0, std::ssize(all)}, kStripVectors, [&](Range strips) TENON_INLINE {
    dispatch_constant<kStripVectors>(strips.size(), [&]<Index kVectors>() TENON_INLINE {
      for (Index filter = filters.first; filter < filters.end; ++filter) {
        const WindowList list = list_of(scratch, filter);
        if (list.count == 0) continue;
        if constexpr (kPrefetchesInLoops) upcoming.fetch(kVectors);
        body.template operator()<kVectors>(list, all.data() + strips.first,
                                           filter * pitch + strips.first * kLanes);
      }
    });
  });
}

void sparse_weight_gradient(const ConvBackward& job, Index slice, Range filters,
                            const ConvBackward::Scratch& scratch, Prefetcher& upcoming) {
  const Convolution& conv = *job.shape;
  const float* x = slice_of_x(job, slice, scratch.image);
  float* gradient = job.partial + slice * conv.slice_pitch();
  const Index pitch = conv.filter_pitch(slice);
  if (job.first) clear(gradient + filters.first * pitch, filters.size() * pitch);
  for_strips(conv, slice, filters, scratch, upcoming,
             [&]<Index kVectors>(WindowList list, const int32_t* strips, Index at)
                 TENON_INLINE { gather_windows<kVectors>(list, x, strips, gradient + at); });
}

void sparse_input_gradient(const ConvBackward& job, Index slice,
                           const ConvBackward::Scratch& scratch, Prefetcher& upcoming) {
  const Convolution& conv = *job.shape;
  const float* weights = job.weights + slice * conv.slice_pitch();
  add_to_slice_of_dx(job, slice, scratch.image, [&](float* dx) TENON_INLINE {
    for_strips(conv, slice, {0, conv.filters}, scratch, upcoming,
               [&]<Index kVectors>(WindowList list, const int32_t* strips, Index at)
                   TENON_INLINE { scatter_windows<kVectors>(list, weights + at, strips, dx); });
  });
}

void add_sparse_bias_gradient(Range filters, const ConvBackward::Scratch& scratch, float* dbias) {
  for (Index filter = filters.first; filter < filters.end; ++filter) {
    const WindowList list = list_of(scratch, filter);
    Vector sum = zero();
    for_vectors(list.count, [&](Index at, Index lanes) TENON_INLINE {
      sum = hn::Add(sum, load(list.values + at, lanes));
    });
    dbias[filter] += hn::GetLane(hn::SumOfLanes(kFloats, sum));
  }
}

// The most non-zeros for which the sparse method is faster. The costs are in dense multiply-adds,
// of which a core does two in a cycle.
Index most_nonzeros(const ConvBackward& job, Index elements) {
  const Convolution& conv = *job.shape;
  const Index pixels = job.images * conv.output_pixels();
  const Index strips =
      ((conv.slices() - 1) * conv.filter_pitch() + conv.filter_pitch(conv.slices() - 1)) / kLanes;
  const Windows* pool = job.form.pool;
  Index products = 0;
  Index each_nonzero = 5;
  if (job.partial != nullptr) {
    // A tile that is one vector wide waits on its loads.
    const Index halves = conv.filters <= kLanes ? 3 : 2 * conv.filter_vectors();
    products += pixels * (conv.is_narrow() ? conv.depth() * halves / 2 : strips * conv.filters);
    each_nonzero += std::max(3 * strips / 2, 10 * conv.slices());
  }
  if (job.dx != nullptr) {
    products += pixels * strips * (conv.filters + 4);
    const bool stores_cross_lines = conv.slice_width % kLanes != 0;
    each_nonzero += std::max((stores_cross_lines ? 4 : 3) * strips, 6 * conv.slices());
  }
  if (conv.winograd()) {
    const Index tiles = std::ssize(conv.tiles) / conv.microbatch * job.images;
    products = products / (pixels * conv.area()) * tiles * Points::kCount * 3 / 2;
  }
  const Index unpooling = pool == nullptr ? 0 : (pool->halves() ? 1 : 4) * elements;
  return (products + unpooling - (job.form.planar ? 1 : 2) * elements) / each_nonzero;
}

// Whether there are few enough non-zeros, and all that a zero would multiply is finite.
HWY_NOINLINE bool is_sparse(const ConvBackward& job) {
  if (!job.form.may_be_sparse || !job.finite) return false;
  const Index elements = job.images * job.form.pixels * job.shape->filters;
  const Index most = most_nonzeros(job, elements);
  constexpr Index kChunk = 1024;  // elements between checks of the count
  Index nonzeros = 0;
  for (Index first = 0; nonzeros + elements - first > most; first += kChunk) {
    nonzeros += count_nonzeros(job.dy + first, std::min(kChunk, elements - first));
    if (nonzeros > most) return false;
  }
  return all_finite(job.dy, elements) &&
         (job.x == nullptr || all_finite(job.x, job.images * job.shape->x_size()));
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
