// A convolution's entry points, which find their part of the work and choose its method.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

void conv_forward(const ConvForward& job, Workspace space) {
  const Convolution& conv = *job.shape;
  const ConvForward::Scratch scratch(space, conv);
  const Index in_image =
      conv.winograd() ? std::ssize(conv.tiles) / conv.microbatch : conv.output_pixels();
  Part part = job.part;
  const Range groups = part.take(conv.groups);
  const Range rows = part.take(job.images * in_image, ConvForward::grain(conv));
  const Range vectors =
      part.take_rest(ceil_div(conv.filters, kLine)).scaled(kLine / kLanes, conv.filter_vectors());
  for (Index index = groups.first; index < groups.end && vectors.size() > 0; ++index) {
    ConvForward group = job;
    group.weights +=
        index * (conv.transforms_late() ? conv.filters * conv.depth() : conv.by_tap_size());
    group.bias = offset_or_null(job.bias, index * conv.filters);
    group.x += index * conv.channels;
    group.y += index * conv.filters;
    group.indices = offset_or_null(job.indices, index * conv.filters);
    if (conv.winograd()) {
      forward_by_winograd(group, rows, vectors, scratch.tiles);
    } else {
      forward_directly(group, rows, vectors, scratch.x);
    }
  }
}

// Returns the gradient of the convolution's output, channels-last. For a narrow convolution, it can
// be read in whole vectors.
const float* dense_dy(const ConvBackward& job, const ConvBackward::Scratch& scratch) {
  const Convolution& conv = *job.shape;
  const Index size = conv.output_pixels() * conv.y_pitch();
  const float* dy =
      job.form.planar ? transpose_images(job, job.dy, false, scratch.transposed) : job.dy;
  if (const int32_t* indices = indices_in_layout(job, false, scratch.indices)) {
    for (Index n = 0; n < job.images; ++n) {
      const Index at = n * job.form.pixels * conv.y_pitch();
      max_pool_backward({*job.form.pool, {0, conv.y_pitch()}, dy + at, scratch.dy + n * size},
                        indices + at);
    }
    return scratch.dy;
  }
  if (job.form.planar || !conv.is_narrow() || conv.filters % kLanes == 0) return dy;
  copy_floats(dy, job.images * size, scratch.dy);
  return scratch.dy;
}

// The job's pointers are those of one group, and dy is dense unless `sparse`.
void backward_of_group(const ConvBackward& job, bool sparse, Range slices, Range filters,
                       const ConvBackward::Scratch& scratch) {
  const Convolution& conv = *job.shape;
  if (sparse) list_windows(job, filters, scratch);
  if (job.partial != nullptr && job.biased && slices.first == 0) {
    float* dbias = job.partial + conv.by_filter_size();
    if (job.first) clear(dbias + filters.first, filters.size());
    if (sparse) {
      add_sparse_bias_gradient(filters, scratch, dbias);
    } else {
      add_pixels({job.dy + filters.first, conv.y_pitch()}, job.images * conv.output_pixels(),
                 filters.size(), dbias + filters.first);
    }
  }
  if (!sparse && conv.winograd()) return backward_by_winograd(job, slices, scratch.tiles);
  Prefetcher next = next_images(conv, job.x, job.images);
  for (Index slice = slices.first; slice < slices.end; ++slice) {
    if (sparse) {
      if (job.partial != nullptr) sparse_weight_gradient(job, slice, filters, scratch, next);
      if (job.dx != nullptr) sparse_input_gradient(job, slice, scratch, next);
    } else {
      if (job.partial != nullptr) weight_gradient_directly(job, slice, filters, scratch);
      if (job.dx != nullptr) input_gradient_directly(job, slice, scratch);
    }
  }
}

Path conv_backward(const ConvBackward& job, Workspace space) {
  const Convolution& conv = *job.shape;
  const ConvBackward::Scratch scratch(space, conv, job.form);
  const bool sparse = is_sparse(job);
  ConvBackward own = job;
  if (!sparse) own.dy = dense_dy(job, scratch);

  const Range groups = own.part.take(conv.groups);
  const Range slices = own.part.take(conv.slices());
  Range filters = {0, conv.filters};
  if (job.dx == nullptr) {
    filters = own.part.take_rest(ceil_div(conv.filters, kLine)).scaled(kLine, conv.filters);
  } else {
    const Range gradients = own.part.take_rest(2);
    if (gradients.first > 0) own.partial = nullptr;
    if (gradients.end < 2) own.dx = nullptr;
  }

  const Index weights_size =
      conv.transforms_late() ? conv.filters * conv.depth() : conv.backward_weights_size();
  for (Index index = groups.first; index < groups.end; ++index) {
    ConvBackward group = own;
    group.dy += index * conv.filters;
    group.x = offset_or_null(own.x, index * conv.channels);
    group.partial = offset_or_null(own.partial, index * conv.partial_size());
    group.weights = offset_or_null(own.weights, index * weights_size);
    group.dx = offset_or_null(own.dx, index * conv.channels);
    backward_of_group(group, sparse, slices, filters, scratch);
  }
  return sparse ? Path::kSparse : Path::kDense;
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
