// The arguments of the linear kernels. The weights are the panels of [inputs, outputs].
#pragma once

#include "shapes.hpp"
#include "update.hpp"

namespace tenon::cpu {

// Cuts the inputs into nearly equal spans of whole cache lines. A span of a panel is about as
// large as the L1 cache.
class Spans {
 public:
  static constexpr Index max_size(Index lanes) { return lanes == 16 ? 256 : 128; }

  // Their number is a multiple of `parts`.
  Spans(Index input_count, Index parts, Index lanes)
      : inputs(input_count),
        count(round_up(ceil_div(inputs, max_size(lanes)), parts)),
        lines_(ceil_div(ceil_div(inputs, kLine) << kFraction, count)) {}

  [[nodiscard]] Index start(Index span) const {
    return std::min(inputs, (span * lines_ >> kFraction) * kLine);
  }

  Index inputs;
  Index count;

 private:
  static constexpr unsigned kFraction = 32;
  Index lines_;  // in a span, as a fixed-point number
};

// With no more rows than this, a layer waits for its weights and not for arithmetic.
constexpr Index kFewRows = 4;

// A row is its background, which is usually 0, plus a row that is mostly zero. These are the
// non-zeros of the latter, in order.
template <class Float, class Int>
struct NonzeroRows {
  // Stands in span_starts[0] for a row that has too few zeros to be listed.
  static constexpr int32_t kUnlisted = -1;

  Rows<Float> values;
  Rows<Int> positions;
  Rows<Int> span_starts;  // [spans + 1]
  Float* backgrounds;     // null if all must be 0
};
using Nonzeros = NonzeroRows<float, int32_t>;
using ConstNonzeros = NonzeroRows<const float, const int32_t>;

// Some rows of y = relu(x · weights + bias), with no regard for zeros.
struct LinearRows {
  Panels shape;
  const float* weights;
  const float* bias;  // may be null
  bool relu;
  Index rows;
  const float* x;
  float* y;
  Range panels;  // those to compute
};

// Some rows of one panel of x · weights, summed over some spans of the inputs.
struct LinearForward {
  Panels shape;
  const float* weights;
  bool finite;  // whether the weights are finite, so zeros can be skipped
  Index panel;
  Spans spans;
  Index first_span;
  Index end_span;
  Range band;      // the rows whose zeros choose the path
  Range rows;      // those of them to compute
  const float* x;  // [batch, inputs]
  ConstNonzeros nonzeros;
  Rows<float> sums;  // [batch, the panel's columns], in whole vectors
};

// Some rows of y = relu(bias + the sum of the parts).
struct LinearResult {
  Index rows;
  Index columns;
  Rows<const float> sums;  // of the first part
  Index parts;
  Index part_size;
  const float* bias;  // may be null
  bool relu;
  float* y;
};

// What becomes of a weight's gradient: it is stored, or else applied.
struct GradientUse {
  Parameters parameters;  // as panels
  Update update;
  float* dweight;  // [outputs, inputs]; null if it is applied
};

// For a range of inputs, computes their columns of dx = dy · weightsᵀ, their rows of the weight
// gradient xᵀ · dy, or both. With a fused update, the weight gradient stays in the L1 cache.
struct LinearBackward {
  // Each such group of inputs takes the path that suits its own zeros.
  static constexpr Index kGroup = kLine;

  Panels shape;
  GradientUse use;  // has the weights if dx needs them
  bool finite;      // whether the weights and dy are all finite
  Range inputs;     // whole groups
  Range panels;     // all of them if there is a dx
  Index batch;
  const float* x;   // [batch, shape.rows]; null for dx alone
  const float* dy;  // the panels of [batch, outputs]
  float* dx;        // has x's shape; may be null
  bool relu_mask;   // whether dx will be ignored wherever x is 0

  struct Scratch {
    Scratch(Workspace& space, const Panels& panels, Index input_count, Index rows, bool has_dx)
        : x{space.take(input_count * (rows + 2 * kLine)), round_up(rows, kLine) | kLine},
          values(space.take(input_count * rows)),
          positions(space.take<int32_t>(input_count * rows)),
          span_starts(space.take<int32_t>(input_count + 1)),
          backgrounds(space.take(input_count)),
          dots(space.take(has_dx ? input_count * rows * panels.lanes : 0)),
          gradient(space.take(input_count * panels.width)),
          weights{space.take(panels.width * round_up(input_count, kLine)),
                  round_up(input_count, kLine)},
          dx{space.take(has_dx ? rows * weights.pitch : 0), weights.pitch} {}
    Rows<float> x;  // transposed
    float* values;
    int32_t* positions;
    int32_t* span_starts;
    float* backgrounds;
    float* dots;  // a vector for each non-zero, whose lanes add up to its dx
    float* gradient;
    Rows<float> weights;  // transposed
    Rows<float> dx;
  };
};

}  // namespace tenon::cpu
