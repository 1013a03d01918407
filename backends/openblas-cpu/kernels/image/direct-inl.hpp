// Direct convolution, as matrix products with the windows of the input.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// These take a job whose pointers are those of one group.

// The inputs that follow a call's, which the next call will read or the layer before will write.
HWY_INLINE Prefetcher next_images(const Convolution& conv, const float* x, Index images) {
  constexpr Index kMaxFloats = 32 << 10;  // more would push the call's own out of the L2 cache
  const Index size = images * conv.x_size();
  Prefetcher next;
  if (size <= kMaxFloats) next.add(offset_or_null(x, size), size);
  return next;
}

// Some output pixels, counted through all the images, for some vectors of filters.
void forward_directly(const ConvForward& job, Range pixels, Range vectors, float* padded) {
  const Convolution& conv = *job.shape;
  const Patches& patches = conv.whole;
  const Index out_h = conv.h_axis.output_size();
  const Index out_w = conv.w_axis.output_size();
  const Range filters = vectors.scaled(kLanes, conv.filters);
  const Index column_pitch = conv.depth() * kLanes;

  // Lines are padded just before their first use.
  Index next_output = pixels.first / out_w;
  Index next_input = 0;
  const auto pad_for = [&](Index end_pixel) TENON_INLINE {
    while (next_output * out_w < end_pixel) {
      const Index n = next_output / out_h;
      const Range outputs = {next_output - n * out_h,
                             std::min(out_h, ceil_div(end_pixel, out_w) - n * out_h)};
      const Range lines = {std::max(next_input, outputs.first * conv.h_axis.stride),
                           (outputs.end - 1) * conv.h_axis.stride + conv.h_axis.span()};
      pad(patches.frame, lines, {job.x + n * conv.x_size(), conv.x_pitch()}, conv.channels,
          padded + n * patches.image_pitch);
      next_output += outputs.size();
      next_input = outputs.end < out_h ? lines.end : 0;
    }
  };

  for_chunks(pixels, Convolution::kPixelsAtOnce, [&](Range some) TENON_INLINE {
    if (patches.copied) pad_for(some.end);
    multiply({some.size(), conv.depth(), vectors.size()},
             Operand<Listed, Listed>{patches.copied ? padded : job.x,
                                     {patches.origins.data() + some.first},
                                     {patches.taps.data()}},
             Operand<Packed, Every>{job.weights + vectors.first * column_pitch, {}, {column_pitch}},
             Activations{{job.y + some.first * conv.y_pitch() + filters.first, conv.y_pitch()},
                         filters.size(),
                         offset_or_null(job.bias, filters.first),
                         job.relu});
  });
}

// Puts the first `channels` lanes of the next fold - 1 pixels beside each pixel's own. A pixel is
// one vector. What the last few get from beyond the image is in no window.
void fold_pixels(float* image, Index pixels, Index channels, Index fold) {
  dispatch_constant<Convolution::kMaxFold>(fold, [=]<Index kFold>() TENON_INLINE {
    for (float* pixel = image; pixel < image + pixels * kLanes; pixel += kLanes) {
      Vector folded = load(pixel);
      TENON_UNROLL
      for (Index k = 1; k < kFold; ++k) {
        folded = hn::IfThenElse(hn::FirstN(kFloats, k * channels), folded,
                                load(pixel + k * (kLanes - channels)));
      }
      store(folded, pixel);
    }
  });
}

// The adjoint, which adds those lanes to the pixels that they stand for.
void unfold_pixels(float* image, Index pixels, Index channels, Index fold) {
  dispatch_constant<Convolution::kMaxFold>(fold, [=]<Index kFold>() TENON_INLINE {
    for (Index index = pixels - 1; index > 0; --index) {
      float* pixel = image + index * kLanes;
      Vector sum = load(pixel);
      TENON_UNROLL
      for (Index k = 1; k < kFold; ++k) {
        if (k <= index) sum = hn::Add(sum, load(pixel - k * (kLanes - channels)));
      }
      store(sum, pixel);
    }
  });
}

// Returns a slice of x, as Convolution::slice describes it.
const float* slice_of_x(const ConvBackward& job, Index slice, float* padded) {
  const Convolution& conv = *job.shape;
  const Range channels = conv.channels_of({slice, slice + 1});
  if (!conv.slice.copied) return job.x + channels.first;
  for (Index n = 0; n < job.images; ++n) {
    const float* x = job.x + n * conv.x_size();
    float* to = padded + n * conv.slice.image_pitch;
    if (job.planar) {
      pad_planar(conv.slice.frame, x + channels.first * conv.pixels(), channels.size(), to);
    } else {
      pad(conv.slice.frame, {0, conv.h_axis.padded()}, {x + channels.first, conv.x_pitch()},
          channels.size(), to);
    }
  }
  for (Index n = 0; conv.is_folded(slice) && n < job.images; ++n) {
    fold_pixels(padded + n * conv.slice.image_pitch, conv.slice.frame.padded_size() / kLanes,
                channels.size(), conv.fold);
  }
  return padded;
}

// Calls add(a slice of dx, as Convolution::slice describes it), after clearing that.
template <class Add>
HWY_INLINE void add_to_slice_of_dx(const ConvBackward& job, Index slice, float* padded,
                                   const Add& add) {
  const Convolution& conv = *job.shape;
  const Range channels = conv.channels_of({slice, slice + 1});
  float* dx = job.dx + channels.first * (job.planar ? conv.pixels() : 1);
  if (conv.slice.copied) {
    clear(padded, job.images * conv.slice.image_pitch);
  } else {
    clear_pixels({dx, conv.x_pitch()}, job.images * conv.pixels(), channels.size());
  }
  add(conv.slice.copied ? padded : dx);
  for (Index n = 0; conv.slice.copied && n < job.images; ++n) {
    float* from = padded + n * conv.slice.image_pitch;
    if (conv.is_folded(slice)) {
      unfold_pixels(from, conv.slice.frame.padded_size() / kLanes, channels.size(), conv.fold);
    }
    if (job.planar) {
      crop_planar(conv.slice.frame, from, channels.size(), dx + n * conv.x_size());
    } else {
      crop(conv.slice.frame, from, channels.size(), {dx + n * conv.x_size(), conv.x_pitch()});
    }
  }
}

// The weight gradient with vectors of filters, which is then moved to its usual layout.
void narrow_weight_gradient(const ConvBackward& job, const float* x, Range filters, float* by_tap) {
  const Convolution& conv = *job.shape;
  const Index vectors = ceil_div(filters.size(), kLanes);
  const Rows<float> sums = {by_tap, vectors * kLanes};
  const Range pixels = {0, job.images * conv.output_pixels()};
  for_chunks(pixels, Convolution::kPixelsAtOnce / 2, [&](Range some) TENON_INLINE {
    const float* dy = job.dy + some.first * conv.y_pitch() + filters.first;
    multiply({conv.depth(), some.size(), vectors},
             Operand<Listed, Listed>{
                 x, {conv.slice.taps.data()}, {conv.slice.origins.data() + some.first}},
             Operand<Every, Packed>{dy, {conv.y_pitch()}, {}},
             Sums<Every, Packed>{{sums.data, {sums.pitch}, {}}, some.first > 0});
  });
  const Rows<float> gradient = {job.partial + filters.first * conv.filter_pitch(),
                                conv.filter_pitch()};
  if (job.first) clear(gradient.data, filters.size() * gradient.pitch);
  for (Index lane = 0, tap = 0; lane < gradient.pitch; ++lane) {
    if (conv.sources[lane] == INT32_MAX) continue;
    for (Index k = 0; k < filters.size(); ++k) gradient[k][lane] += sums[tap][k];
    ++tap;
  }
}

void weight_gradient_directly(const ConvBackward& job, Index slice, Range filters,
                              const ConvBackward::Scratch& scratch) {
  const Convolution& conv = *job.shape;
  const float* x = slice_of_x(job, slice, scratch.image);
  if (conv.is_narrow()) return narrow_weight_gradient(job, x, filters, scratch.by_tap);
  const std::span<const int32_t> strips = conv.strips_of(slice);
  const Index pitch = conv.filter_pitch(slice);
  float* gradient = job.partial + slice * conv.slice_pitch() + filters.first * pitch;
  const Range pixels = {0, job.images * conv.output_pixels()};
  for_chunks(pixels, Convolution::kPixelsAtOnce * 2 / 3, [&](Range some) TENON_INLINE {
    const float* dy = job.dy + some.first * conv.y_pitch() + filters.first;
    multiply({filters.size(), some.size(), std::ssize(strips)},
             Operand<Adjacent, Every>{dy, {}, {conv.y_pitch()}},
             Operand<Listed, Listed>{x, {conv.slice.origins.data() + some.first}, {strips.data()}},
             Sums<Every, Packed>{{gradient, {pitch}, {}}, !job.first || some.first > 0});
  });
}

// Each output pixel adds to its whole window, so any stride costs the same.
void input_gradient_directly(const ConvBackward& job, Index slice,
                             const ConvBackward::Scratch& scratch) {
  const Convolution& conv = *job.shape;
  const std::span<const int32_t> strips = conv.strips_of(slice);
  const auto scatter = [&](float* dx, bool add) TENON_INLINE {
    const Range pixels = {0, job.images * conv.output_pixels()};
    for_chunks(pixels, Convolution::kPixelsAtOnce, [&](Range some) TENON_INLINE {
      multiply({some.size(), conv.filters, std::ssize(strips)},
               Operand<Every, Adjacent>{job.dy + some.first * conv.y_pitch(), {conv.y_pitch()}, {}},
               Operand<Every, Packed>{
                   job.weights + slice * conv.slice_pitch(), {conv.filter_pitch(slice)}, {}},
               Sums<Listed, Listed>{{dx, {conv.slice.origins.data() + some.first}, {strips.data()}},
                                    add});
    });
  };
  if (!conv.slice.copied) return scatter(job.dx + slice * conv.slice_width, false);
  add_to_slice_of_dx(job, slice, scratch.image, [&](float* dx) TENON_INLINE { scatter(dx, true); });
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
