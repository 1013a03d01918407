// Linear layers on packed weights. Where most of x is zero, all three products walk lists of its
// non-zeros; each costs a row of one panel, which fills a few registers.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

constexpr Index kPanelVectors = std::min<Index>(8, 64 / kLanes);

// A list loads a vector for each multiply-add, where a dense tile reuses it across its rows.
HWY_INLINE bool sparse_pays(Index nonzeros, Index rows, Index columns) {
  constexpr Index kPercent = 40;
  return rows <= 2 || nonzeros * 100 <= rows * columns * kPercent;
}

void list_nonzeros(const float* x, Index rows, Index columns, const Nonzeros& lists) {
  for (Index row = 0; row < rows; ++row, x += columns) {
    int32_t* cut = lists.cuts[row];
    Index found = 0;
    for (Index first = 0; first < columns; first += Nonzeros::kSpan) {
      *cut++ = static_cast<int32_t>(found);
      found += compress(x + first, std::min(Nonzeros::kSpan, columns - first), first,
                        lists.values[row] + found, lists.places[row] + found);
    }
    *cut = static_cast<int32_t>(found);
  }
}

bool spread_row(const float* x, const Panels& shape, Index row, float* panels) {
  FiniteCheck check;
  for (Index panel = 0; panel * shape.width < shape.columns; ++panel, x += shape.width) {
    const Index columns = shape.columns_in(panel);
    float* to = panels + panel * shape.width * shape.rows + row * round_up(columns, kLanes);
    for_vectors(columns, [&](Index at, Index lanes) TENON_INLINE {
      const Vector value = load(x + at, lanes);
      check.see(value);
      store(value, to + at);
    });
  }
  return check.passed();
}

// sums += the sum over entries `first` to `last` of values[entry] · panel[places[entry]]
template <Index kVectors>
HWY_INLINE void add_listed_rows(const float* values, const int32_t* places, Index first, Index last,
                                const float* panel, Vector (&sums)[kVectors]) {
  for (Index entry = first; entry < last; ++entry) {
    const float* row = panel + places[entry] * kVectors * kLanes;
    const Vector value = splat(values[entry]);
    TENON_UNROLL
    for (Index v = 0; v < kVectors; ++v) {
      sums[v] = hn::MulAdd(value, load(row + v * kLanes), sums[v]);
    }
  }
}

// ---- Forward ----

template <Index kVectors>
HWY_NOINLINE void forward_sparse(const LinearForward job, const LinearForward::Scratch scratch,
                                 Index nonzeros) {
  constexpr Index kPitch = kVectors * kLanes;
  const float* panel = job.weights + job.shape.offset(job.panel);
  const Index spans = Nonzeros::spans(job.shape.rows);
  // Unless most rows of the panel go unused, each row of x fetches its share of the next span.
  const Index share =
      nonzeros > job.shape.rows ? round_up(ceil_div(Nonzeros::kSpan * kPitch, job.rows), kLine) : 0;
  for (Index span = 0; span < spans; ++span) {
    const float* ahead = panel + (span + 1) * Nonzeros::kSpan * kPitch;
    for (Index row = 0; row < job.rows; ++row) {
      for (Index i = 0; i < share; i += kLine) prefetch(ahead + row * share + i);
      float* kept = scratch.sums + row * kPitch;
      const float* start = span == 0 ? scratch.bias : kept;
      Vector sums[kVectors];
      TENON_UNROLL
      for (Index v = 0; v < kVectors; ++v) sums[v] = load(start + v * kLanes);
      const int32_t* cut = job.nonzeros.cuts[row] + span;
      add_listed_rows(job.nonzeros.values[row], job.nonzeros.places[row], cut[0], cut[1], panel,
                      sums);
      TENON_UNROLL
      for (Index v = 0; v < kVectors; ++v) store(sums[v], kept + v * kLanes);
    }
  }
}

Path linear_forward(const LinearForward& job, Workspace space) {
  const LinearForward::Scratch scratch(space, job.shape, job.rows);
  const Index inputs = job.shape.rows;
  const Index first = job.panel * job.shape.width;
  const Index columns = job.shape.columns_in(job.panel);
  const Index pitch = job.shape.pitch(job.panel);
  std::fill_n(scratch.bias, pitch, 0.0F);
  if (job.bias != nullptr) copy(job.bias + first, columns, scratch.bias);

  Index nonzeros = 0;
  for (Index row = 0; row < job.rows; ++row) {
    nonzeros += job.nonzeros.cuts[row][Nonzeros::spans(inputs)];
  }
  const bool sparse = job.finite && sparse_pays(nonzeros, job.rows, inputs);
  if (sparse) {
    with_constant<kPanelVectors>(pitch / kLanes, [&]<Index kVectors>() TENON_INLINE {
      forward_sparse<kVectors>(job, scratch, nonzeros);
    });
  } else {
    multiply({.rows = job.rows,
              .depth = inputs,
              .columns = pitch,
              .a = job.x,
              .a_rows = strided(inputs),
              .b = {job.weights + job.shape.offset(job.panel), pitch},
              .c = scratch.sums,
              .c_rows = strided(pitch),
              .bias = scratch.bias});
  }
  for (Index row = 0; row < job.rows; ++row) {
    float* y = job.y + row * job.shape.columns + first;
    if (job.relu) {
      relu(scratch.sums + row * pitch, columns, y);
    } else {
      copy(scratch.sums + row * pitch, columns, y);
    }
  }
  return sparse ? Path::kSparse : Path::kDense;
}

// ---- Backward ----

// The part of a backward job that lies in one panel.
struct Block {
  const float* dy;  // [batch, pitch]
  Parameters parameters;
  Index pitch;
};

// The gradient of a block, and with kDots its part of dx, from one pass over the same rows of dy.
template <Index kVectors, bool kDots>
HWY_NOINLINE void backward_sparse(const Block block, Index inputs,
                                  const LinearBackward::Scratch scratch, Parameters ahead) {
  constexpr Index kPitch = kVectors * kLanes;
  for (Index input = 0; input < inputs; ++input) {
    for (const float* array : {ahead.weight, ahead.first, ahead.second}) {
      if (array == nullptr) break;
      TENON_UNROLL
      for (Index i = 0; i < kPitch; i += kLine) prefetch(array + input * kPitch + i);
    }
    Vector sums[kVectors];
    TENON_UNROLL
    for (Vector& sum : sums) sum = zero();
    const Index first = scratch.cuts[input];
    const Index last = scratch.cuts[input + 1];
    if constexpr (kDots) {
      Vector weights[kVectors];
      TENON_UNROLL
      for (Index v = 0; v < kVectors; ++v) {
        weights[v] = load(block.parameters.weight + input * kPitch + v * kLanes);
      }
      for (Index entry = first; entry < last; ++entry) {
        const float* row = block.dy + scratch.places[entry] * kPitch;
        const Vector value = splat(scratch.values[entry]);
        Vector dot = load(scratch.dots + entry * kLanes);
        TENON_UNROLL
        for (Index v = 0; v < kVectors; ++v) {
          const Vector dy = load(row + v * kLanes);
          sums[v] = hn::MulAdd(value, dy, sums[v]);
          dot = hn::MulAdd(weights[v], dy, dot);
        }
        store(dot, scratch.dots + entry * kLanes);
      }
    } else {
      add_listed_rows(scratch.values, scratch.places, first, last, block.dy, sums);
    }
    TENON_UNROLL
    for (Index v = 0; v < kVectors; ++v) {
      store(sums[v], scratch.gradient + input * kPitch + v * kLanes);
    }
  }
}

void add_dense_dx(const LinearBackward& job, const LinearBackward::Scratch& scratch,
                  const Block& block, Index columns) {
  transpose({block.parameters.weight, block.pitch}, job.inputs, columns, scratch.weights);
  multiply({.rows = job.batch,
            .depth = columns,
            .columns = job.inputs,
            .a = block.dy,
            .a_rows = strided(block.pitch),
            .b = {scratch.weights.data, scratch.weights.pitch},
            .c = scratch.dx.data,
            .c_rows = strided(scratch.dx.pitch),
            .add = true});
}

void sum_dots(const LinearBackward::Scratch& scratch, Index inputs) {
  for (Index input = 0; input < inputs; ++input) {
    for (Index entry = scratch.cuts[input]; entry < scratch.cuts[input + 1]; ++entry) {
      const Vector dot = load(scratch.dots + entry * kLanes);
      scratch.dx[scratch.places[entry]][input] = hn::GetLane(hn::SumOfLanes(kFloats, dot));
    }
  }
}

// Lists the rows in which each input is not zero, and returns how many entries that makes.
Index list_by_input(const LinearBackward& job, const LinearBackward::Scratch& scratch) {
  Index found = 0;
  for (Index input = 0; input < job.inputs; ++input) {
    scratch.cuts[input] = static_cast<int32_t>(found);
    found +=
        compress(scratch.x[input], job.batch, 0, scratch.values + found, scratch.places + found);
  }
  scratch.cuts[job.inputs] = static_cast<int32_t>(found);
  return found;
}

Path linear_backward(const LinearBackward& job, Workspace space, bool& finite) {
  const Panels& shape = job.shape;
  const LinearBackward::Scratch scratch(space, shape, job.inputs, job.batch);
  transpose({job.x + job.first, shape.rows}, job.batch, job.inputs, scratch.x);
  const Index nonzeros = list_by_input(job, scratch);
  const bool sparse = job.finite && sparse_pays(nonzeros, job.batch, job.inputs);
  const bool dots = sparse && job.dx != nullptr && job.gated;
  if (dots) std::fill_n(scratch.dots, nonzeros * kLanes, 0.0F);
  if (job.dx != nullptr) std::fill_n(scratch.dx.data, job.batch * scratch.dx.pitch, 0.0F);

  const Index panels = shape.count();
  for (Index panel = 0; panel < panels; ++panel) {
    const Block block = {job.dy + panel * shape.width * job.batch,
                         job.parameters.from(shape.offset(panel, job.first)), shape.pitch(panel)};
    if (job.dx != nullptr && !dots) add_dense_dx(job, scratch, block, shape.columns_in(panel));
    if (sparse) {
      // After the last panel, this thread is likely to go on with the inputs that follow.
      const Parameters ahead =
          job.parameters.from(panel + 1 < panels ? shape.offset(panel + 1, job.first)
                                                 : shape.offset(0, job.first + job.inputs));
      with_constant<kPanelVectors>(block.pitch / kLanes, [&]<Index kVectors>() TENON_INLINE {
        if (dots) return backward_sparse<kVectors, true>(block, job.inputs, scratch, ahead);
        backward_sparse<kVectors, false>(block, job.inputs, scratch, ahead);
      });
    } else {
      multiply({.rows = job.inputs,
                .depth = job.batch,
                .columns = block.pitch,
                .a = scratch.x.data,
                .a_rows = strided(scratch.x.pitch),
                .b = {block.dy, block.pitch},
                .c = scratch.gradient,
                .c_rows = strided(block.pitch)});
    }
    finite &= update(job.update, block.parameters, scratch.gradient, job.inputs * block.pitch);
  }

  if (dots) sum_dots(scratch, job.inputs);
  for (Index row = 0; job.dx != nullptr && row < job.batch; ++row) {
    copy(scratch.dx[row], job.inputs, job.dx + row * shape.rows + job.first);
  }
  return sparse ? Path::kSparse : Path::kDense;
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
