// The forward pass of linear layers on packed weights. Where x is mostly zero, it iterates over
// lists of its non-zeros. Each non-zero multiplies one row of a panel, which fits in a few
// registers.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

void linear_rows(const LinearRows& job) {
  const Panels& shape = job.shape;
  const Index first = job.panels.first * shape.width;
  gemm_by_panels({.rows = job.rows,
                  .depth = shape.rows,
                  .columns = std::min(job.panels.end * shape.width, shape.columns) - first,
                  .a = {job.x, shape.rows, 1},
                  .b = {job.weights + first * shape.rows},
                  .c = {job.y + first, shape.columns},
                  .bias = offset_or_null(job.bias, first),
                  .relu = job.relu});
}

template <Index kVectors>
HWY_NOINLINE void forward_sparse(const LinearForward job, bool uses_most_weights) {
  constexpr Index kPitch = kVectors * kLanes;
  const Index span_floats = ceil_div(job.spans.inputs, job.spans.count) * kPitch;
  const float* panel = job.weights + job.shape.offset(job.panel);
  const float* backgrounds = job.nonzeros.backgrounds;
  const Range inputs = {job.spans.start(job.first_span), job.spans.start(job.end_span)};
  const RowSum<kVectors> total(panel + inputs.first * kPitch,
                               any_background(backgrounds, job.band) ? inputs.size() : 0);
  // Each row of x prefetches a part of the next span's weights.
  const Index prefetch_size =
      uses_most_weights ? round_up(ceil_div(span_floats, job.rows.size()), kLine) : 0;
  for (Index span = job.first_span; span < job.end_span; ++span) {
    const float* ahead = panel + job.spans.start(span + 1) * kPitch;
    if (span + 1 == job.end_span) {  // the next task takes the same spans of the next panel
      ahead = panel + (job.shape.rows + job.spans.start(job.first_span)) * kPitch;
    }
    for (Index row = job.rows.first; row < job.rows.end; ++row, ahead += prefetch_size) {
      for (Index i = 0; i < prefetch_size; i += kLine) prefetch_to_l2(ahead + i);
      if (row + 2 < job.rows.end) {  // too far apart for the hardware prefetcher
        const Index start = job.nonzeros.span_starts[row + 2][span];
        for (const Index at : {start, start + kLine}) {
          prefetch_to_l1(job.nonzeros.values[row + 2] + at);
          prefetch_to_l1(job.nonzeros.positions[row + 2] + at);
        }
      }
      float* stored = job.sums[row];
      Vector sums[kVectors];
      if (span == job.first_span) {
        prefetch_to_write(job.sums[row + 4], kPitch);
        total.multiply(backgrounds, row, sums);
      } else {
        TENON_UNROLL
        for (Index v = 0; v < kVectors; ++v) sums[v] = load(stored + v * kLanes);
      }
      const int32_t* span_start = job.nonzeros.span_starts[row] + span;
      add_listed_rows(
          {job.nonzeros.values[row], job.nonzeros.positions[row], span_start[0], span_start[1]},
          panel, sums);
      TENON_UNROLL
      for (Index v = 0; v < kVectors; ++v) store(sums[v], stored + v * kLanes);
    }
  }
}

Path linear_forward(const LinearForward& job) {
  const Index first = job.spans.start(job.first_span);
  const Index inputs = job.spans.start(job.end_span) - first;
  const Index pitch = job.shape.pitch(job.panel);
  Index nonzeros = 0;
  bool listed = job.nonzeros.span_starts.data != nullptr;
  for (Index row = job.band.first; listed && row < job.band.end; ++row) {
    const int32_t* span_starts = job.nonzeros.span_starts[row];
    listed = span_starts[0] != Nonzeros::kUnlisted;
    if (listed) nonzeros += span_starts[job.end_span] - span_starts[job.first_span];
  }
  if (listed && job.finite && sparse_is_faster(nonzeros, job.band.size(), inputs, kSparseForward)) {
    dispatch_constant<kPanelVectors>(pitch / kLanes, [&]<Index kVectors>() TENON_INLINE {
      forward_sparse<kVectors>(job, nonzeros > inputs && job.band.size() > 2);
    });
    return Path::kSparse;
  }
  const float* x = job.x + job.rows.first * job.shape.rows + first;
  Prefetcher next;  // the next task takes the same inputs of the next panel
  next.add(job.weights + job.shape.offset(job.panel + 1, first), inputs * pitch);
  gemm({.rows = job.rows.size(),
        .depth = inputs,
        .columns = pitch,
        .a = {x, job.shape.rows, 1},
        .b = {job.weights + job.shape.offset(job.panel, first), pitch},
        .c = {job.sums[job.rows.first], job.sums.pitch},
        .upcoming = if_it_pays(next)});
  return Path::kDense;
}

void linear_result(const LinearResult job) {
  for (Index row = 0; row < job.rows; ++row) {
    const float* sums = job.sums[row];
    float* y = job.y + row * job.columns;
    for_vectors(job.columns, [&](Index at, Index lanes) TENON_INLINE {
      Vector sum = job.bias != nullptr ? load(job.bias + at, lanes) : zero();
      for (Index part = 0; part < job.parts; ++part) {
        const float* terms = sums + part * job.part_size + at;
        prefetch_to_l2(terms + 2 * job.sums.pitch);  // which another core may have written
        sum = hn::Add(sum, load(terms));
      }
      store(job.relu ? rectify(sum) : sum, y + at, lanes);
    });
  }
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
