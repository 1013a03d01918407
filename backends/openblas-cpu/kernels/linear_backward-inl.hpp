// The backward pass of linear layers on packed weights, for a block of the weights at a time. Where
// x is mostly zero, both gradients iterate over lists of its non-zeros.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

bool pack_row(const float* x, const Panels& shape, Index row, float* panels) {
  FiniteCheck check;
  for (Index panel = 0; panel * shape.width < shape.columns; ++panel, x += shape.width) {
    const Index columns = shape.columns_in(panel);
    const Index pitch = round_up(columns, kLanes);
    float* to = panels + panel * shape.width * shape.rows + row * pitch;
    prefetch_to_write(to + pitch, pitch);
    for_vectors(columns, [&](Index at, Index lanes) TENON_INLINE {
      const Vector value = load(x + at, lanes);
      check.add(value);
      store(value, to + at);
    });
  }
  return check.passed();
}

bool use_gradient(const GradientUse& use, const Panels& shape, Index panel, Range inputs,
                  const float* gradient) {
  const Index pitch = shape.pitch(panel);
  if (use.dweight == nullptr) {
    return update(use.update, use.parameters.from(shape.offset(panel, inputs.first)), gradient,
                  inputs.size() * pitch);
  }
  transpose({gradient, pitch}, inputs.size(), shape.columns_in(panel),
            {use.dweight + panel * shape.width * shape.rows + inputs.first, shape.rows});
  return true;
}

// The part of a backward job that lies in one panel.
struct Block {
  Index panel;
  const float* dy;  // [batch, pitch]
  Parameters parameters;
  Index pitch;
  Prefetcher* upcoming;
};

// Stores the rows of a block's weight gradient.
struct RowStore {
  float* gradient;

  HWY_INLINE void prefetch(Index /*at*/) const {}
  HWY_INLINE void put(Index at, Vector sum) const { store(sum, gradient + at); }
  [[nodiscard]] static bool is_finite() { return true; }
};

// Applies each row at once. The weights and moments then stream from memory during the products.
template <Update::Rule kRule>
struct RowUpdate {
  Update step;
  Parameters to;
  FiniteCheck check;

  HWY_INLINE void prefetch(Index at) const {
    prefetch_to_l1(to.weight + at);
    if (kHasFirst<kRule>) prefetch_to_l1(to.first + at);
    if (kHasSecond<kRule>) prefetch_to_l1(to.second + at);
  }
  HWY_INLINE void put(Index at, Vector sum) {
    check.add(apply_to_vector<kRule>(step, to, at, kLanes, hn::Mul(sum, splat(step.grad_scale))));
  }
  [[nodiscard]] HWY_INLINE bool is_finite() const { return check.passed(); }
};

// Computes a block's weight gradient, and with kDots its part of dx, in one pass over dy.
template <Index kVectors, bool kDots, class Result>
HWY_NOINLINE bool backward_sparse(const Block block, const LinearBackward& job,
                                  const LinearBackward::Scratch scratch,
                                  const Result& destination) {
  constexpr Index kPitch = kVectors * kLanes;
  const Index inputs = job.inputs.size();
  const Index prefetched = job.batch > kFewRows ? ceil_div(block.upcoming->lines(), inputs) : 0;
  const RowSum<kVectors> total(block.dy,
                               any_background(scratch.backgrounds, {0, inputs}) ? job.batch : 0);
  Result result = destination;
  static constexpr std::array<float, kLanes> kZeros{};
  const Rows<const float> old = block.panel == 0 ? Rows<const float>{kZeros.data(), 0}
                                                 : Rows<const float>{scratch.dots, kLanes};
  for (Index input = 0; input < inputs; ++input) {
    if (prefetched > 0) block.upcoming->fetch(prefetched);
    Vector sums[kVectors];
    total.multiply(scratch.backgrounds, input, sums);
    const Entries list = {scratch.values, scratch.positions, scratch.span_starts[input],
                          scratch.span_starts[input + 1]};
    if constexpr (kDots) {
      add_listed_rows(list, block.dy, sums, block.parameters.weight + input * kPitch, old,
                      scratch.dots);
    } else {
      add_listed_rows(list, block.dy, sums);
    }
    // The parameters are fetched a few rows ahead, and then on into the next panel.
    constexpr Index kRowsAhead = 5;
    const Index ahead =
        input + kRowsAhead + (input + kRowsAhead < inputs ? 0 : job.shape.rows - inputs);
    TENON_UNROLL
    for (Index v = 0; v < kVectors; ++v) {
      result.prefetch(ahead * kPitch + v * kLanes);
      result.put(input * kPitch + v * kLanes, sums[v]);
    }
  }
  return result.is_finite();
}

// Computes and uses a block's weight gradient from the lists. Returns whether the updated weights
// are finite.
bool use_sparse_gradient(const LinearBackward& job, const LinearBackward::Scratch& scratch,
                         const Block& block, bool dots) {
  const auto compute = [&]<class Result>(const Result& result) TENON_INLINE {
    bool finite = true;
    dispatch_constant<kPanelVectors>(block.pitch / kLanes, [&]<Index kVectors>() TENON_INLINE {
      finite = (dots ? backward_sparse<kVectors, true, Result>
                     : backward_sparse<kVectors, false, Result>)(block, job, scratch, result);
    });
    return finite;
  };
  const Update& step = job.use.update;
  if constexpr (kPrefetchesInLoops) {
    if (job.use.dweight == nullptr && step.rule != Update::Rule::kSkip) {
      return with_rule(step.rule, [&]<Update::Rule kRule>() TENON_INLINE {
        return compute(RowUpdate<kRule>{step, block.parameters});
      });
    }
  }
  compute(RowStore{scratch.gradient});
  return use_gradient(job.use, job.shape, block.panel, job.inputs, scratch.gradient);
}

// The same from all of x.
bool use_dense_gradient(const LinearBackward& job, const LinearBackward::Scratch& scratch,
                        const Block& block) {
  gemm({.rows = job.inputs.size(),
        .depth = job.batch,
        .columns = block.pitch,
        .a = {scratch.x.data, scratch.x.pitch, 1},
        .b = {block.dy, block.pitch},
        .c = {scratch.gradient, block.pitch},
        .upcoming = if_it_pays(*block.upcoming)});
  return use_gradient(job.use, job.shape, block.panel, job.inputs, scratch.gradient);
}

void add_dense_dx(const LinearBackward& job, const LinearBackward::Scratch& scratch,
                  const Block& block, Index columns) {
  transpose({block.parameters.weight, block.pitch}, job.inputs.size(), columns, scratch.weights);
  gemm({.rows = job.batch,
        .depth = columns,
        .columns = job.inputs.size(),
        .a = {block.dy, block.pitch, 1},
        .b = {scratch.weights.data, scratch.weights.pitch},
        .c = {scratch.dx.data, scratch.dx.pitch},
        .add = true,
        .upcoming = if_it_pays(*block.upcoming)});
}

void sum_dots(const LinearBackward::Scratch& scratch, Index inputs) {
  for (Index input = 0; input < inputs; ++input) {
    for (Index entry = scratch.span_starts[input]; entry < scratch.span_starts[input + 1];
         ++entry) {
      const Vector dot = load(scratch.dots + entry * kLanes);
      scratch.dx[scratch.positions[entry]][input] = hn::GetLane(hn::SumOfLanes(kFloats, dot));
    }
  }
}

// How a group of inputs is best computed.
struct Method {
  Path path;
  float background = 0;

  bool operator==(const Method&) const = default;
};

// Lists the rows in which each input is not its background, or else all of them. An input that
// rarely has the group's background gets 0 instead, so that it keeps its digits and its exact
// zeros.
void list_by_input(const LinearBackward& job, const LinearBackward::Scratch& scratch,
                   float background, bool all) {
  Index found = 0;
  for (Index input = 0; input < job.inputs.size(); ++input) {
    const float* x = scratch.x[input];
    const float own =
        background != 0 && has_background(x, job.batch, background, 8) ? background : 0;
    scratch.backgrounds[input] = own;
    scratch.span_starts[input] = static_cast<int32_t>(found);
    if (!all) {
      found += compress(x, nullptr, job.batch, 0, scratch.values + found, scratch.positions + found,
                        own);
    }
    for (int32_t row = 0; all && row < job.batch; ++row, ++found) {
      scratch.values[found] = x[row];
      scratch.positions[found] = row;
    }
  }
  scratch.span_starts[job.inputs.size()] = static_cast<int32_t>(found);
}

// What to fetch during a panel's products: the next panel's operands, and a share of dx and of the
// next inputs. The sparse path fetches the parameters by itself.
HWY_INLINE Prefetcher upcoming_in(const LinearBackward& job, Index panel, bool sparse) {
  const Panels& shape = job.shape;
  const bool is_last = panel + 1 == job.panels.end;
  const Index next = is_last ? job.panels.first : panel + 1;
  Prefetcher upcoming;
  if (!sparse) {
    const Index size = job.inputs.size() * shape.pitch(panel);
    const Parameters own = job.use.parameters.from(shape.offset(panel, job.inputs.first));
    const Index next_block = shape.offset(next, is_last ? job.inputs.end : job.inputs.first);
    upcoming.add(own.first, size);
    upcoming.add(own.second, size);
    upcoming.add(job.dx != nullptr ? job.use.parameters.weight + next_block : own.weight, size);
  }
  upcoming.add(job.dy + next * shape.width * job.batch, job.batch * shape.width);
  if constexpr (kPrefetchesInLoops) {
    const Range rows = part_of(job.batch, panel - job.panels.first, job.panels.size());
    const auto add_share = [&](const float* matrix, Index first) TENON_INLINE {
      upcoming.add({offset_or_null(matrix, rows.first * shape.rows + first), shape.rows},
                   rows.size(), std::min(job.inputs.size(), shape.rows - first));
    };
    add_share(job.x, job.inputs.end);
    add_share(job.dx, job.inputs.first);
  }
  return upcoming;
}

// Takes inputs that all have one method. Returns whether the updated weights are finite.
bool backward_by_method(const LinearBackward& job, Method method, Workspace space) {
  const Path path = method.path;
  const Panels& shape = job.shape;
  const Index first = job.inputs.first;
  const Index inputs = job.inputs.size();
  const LinearBackward::Scratch scratch(space, shape, inputs, job.batch, job.dx != nullptr);
  if (job.x != nullptr) transpose({job.x + first, shape.rows}, job.batch, inputs, scratch.x);
  // For a few rows, dot products give dx sooner than transposing the weights does, and a dense
  // product is too short to hide the update's memory. The choice must not depend on whether the
  // update is fused, since a learner's gradients have the bits of a run's.
  const bool skips = path == Path::kSparse && (job.dx == nullptr || job.relu_mask);
  const bool lists_all = !skips && job.x != nullptr && job.batch <= 2 * kFewRows &&
                         (job.dx != nullptr || (job.batch > 1 && kPrefetchesInLoops));
  const bool sparse = path == Path::kSparse || lists_all;
  const bool dots = job.dx != nullptr && (skips || lists_all);
  if (sparse) list_by_input(job, scratch, method.background, lists_all);
  if (job.dx != nullptr) std::fill_n(scratch.dx.data, job.batch * scratch.dx.pitch, 0.0F);

  const bool is_outer_product = job.batch == 1 && job.use.dweight == nullptr;
  bool finite = true;
  for (Index panel = job.panels.first; panel < job.panels.end; ++panel) {
    Prefetcher upcoming = upcoming_in(job, panel, sparse);
    const Block block = {panel, job.dy + panel * shape.width * job.batch,
                         job.use.parameters.from(shape.offset(panel, first)), shape.pitch(panel),
                         &upcoming};
    if (job.dx != nullptr && !dots) add_dense_dx(job, scratch, block, shape.columns_in(panel));
    if (job.x == nullptr) continue;
    for (Index output = 0; job.use.dweight != nullptr && output < shape.columns_in(panel);
         ++output) {
      const float* row = job.use.dweight + (panel * shape.width + output) * shape.rows + first;
      for (Index i = 0; i < inputs; i += kLine) prefetch_to_l2(row + i);
    }
    if (is_outer_product && !dots) {
      finite &= update_by_product(job.use.update, block.parameters,
                                  {job.x + first, inputs, block.dy, block.pitch});
    } else {
      finite &= sparse ? use_sparse_gradient(job, scratch, block, dots)
                       : use_dense_gradient(job, scratch, block);
    }
  }

  if (dots) sum_dots(scratch, inputs);
  for (Index row = 0; job.dx != nullptr && row < job.batch; ++row) {
    copy(scratch.dx[row], inputs, job.dx + row * shape.rows + first);
  }
  return finite;
}

Method method_of_group(const LinearBackward& job, Index first) {
  if (job.x == nullptr || !job.finite) return {Path::kDense};
  const Index inputs = std::min(LinearBackward::kGroup, job.shape.rows - first);
  // Some of the rows are enough to tell.
  constexpr Index kSampleRows = 24;
  const Index stride = std::max<Index>(job.batch / kSampleRows, 1);
  const Index rows = ceil_div(job.batch, stride);
  const Rows<const float> x = {job.x + first, stride * job.shape.rows};
  const auto is_sparse = [&](float background) TENON_INLINE {
    Index nonzeros = 0;
    for (Index row = 0; row < rows; ++row) nonzeros += count_nonzeros(x[row], inputs, background);
    return sparse_is_faster(nonzeros, rows, inputs, kSparseBackward);
  };
  if (is_sparse(0)) return {Path::kSparse};
  if (job.dx != nullptr || job.batch <= kFewRows) return {Path::kDense};
  const float guess = guess_background(x, rows, inputs);
  return guess != 0 && is_sparse(guess) ? Method{Path::kSparse, guess} : Method{Path::kDense};
}

// Neighbouring groups that have the same method run together.
Path linear_backward(const LinearBackward& job, Workspace space, bool& finite) {
  // Their blocks fit in the L1 cache, and their columns of dx fill whole tiles. Without dx, more of
  // them share each pass over dy.
  const Index groups = kLanes < 16 ? 3 : job.dx != nullptr ? 4 : 8;
  const Index max_dense_inputs = groups * LinearBackward::kGroup;
  LinearBackward run = job;
  Method method = method_of_group(job, job.inputs.first);
  for (Index at = job.inputs.first; at < job.inputs.end;) {
    at = std::min(at + LinearBackward::kGroup, job.inputs.end);
    const Method next = at < job.inputs.end ? method_of_group(job, at) : method;
    const bool is_full = method.path == Path::kDense && at - run.inputs.first >= max_dense_inputs;
    if (next == method && at < job.inputs.end && !is_full) continue;
    run.inputs.end = at;
    finite &= backward_by_method(run, std::exchange(method, next), space);
    run.inputs.first = at;
  }
  return method.path;
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
