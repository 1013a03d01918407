// The vectorised kernels, compiled once for each instruction set. They run on the calling thread,
// allocate nothing, and know nothing of the plugin ABI.
#pragma once

#include <vector>

#include "attention.hpp"
#include "bytecode.hpp"
#include "dropout.hpp"
#include "gemm.hpp"
#include "layer_norm.hpp"
#include "linear.hpp"
#include "matmul.hpp"
#include "rnn.hpp"
#include "shapes.hpp"
#include "update.hpp"

namespace tenon::cpu {

// The path that a kernel chose for its data. A zero is skipped only when everything that it would
// multiply is finite, so both paths give the same NaNs.
enum class Path { kDense, kSparse };

// softmax(logits)[k] = exp(logits[k] - max_logit) / sum
struct SoftmaxSum {
  float max_logit;
  float sum;
};

struct ImageKernels;  // image/kernels.hpp

struct Kernels {
  const char* target;
  Index lanes;
  Index panel_width;

  [[nodiscard]] Panels panels(Index rows, Index columns) const {
    return {rows, columns, panel_width, lanes};
  }

  // to[column][row] = from[row][column], for any elements of four bytes.
  void (*transpose)(Rows<const float> from, Index rows, Index columns, Rows<float> to);
  bool (*all_finite)(const float* x, Index count);
  // sums[column] += x[row][column]
  void (*add_rows)(Rows<const float> x, Index rows, Index columns, float* sums);
  double (*sum_squares)(const float* x, Index count);

  void (*interpret)(const BytecodeCall& call);
  // Sets y[count] to the value that changes no term, such as 0 for a sum.
  void (*start_reduction)(Opcode opcode, Element type, std::byte* y, Index count);
  void (*finish_reduction)(const Partials& partials, std::byte* y);
  void (*matmul)(const Matmul& job, Workspace space);
  void (*multiply_transposed)(const TransposedProduct& job, Workspace space);
  // The words that a dropout would draw for one row.
  void (*random)(const Dropout& source, Index count, int64_t* y);

  void (*scale_bytes)(const uint8_t* x, Index count, float scale, float shift, float* y);
  void (*scale_floats)(const float* x, Index count, float scale, float shift, float* y);
  // Likewise, with a scale and a shift for each element.
  void (*scale_each_byte)(const uint8_t* x, Index count, const float* scale, const float* shift,
                          float* y);
  void (*scale_each_float)(const float* x, Index count, const float* scale, const float* shift,
                           float* y);
  void (*relu)(const float* x, Index count, float* y);
  // dx = y > 0 ? dy · scale : 0
  void (*relu_backward)(const float* y, const float* dy, Index count, float scale, float* dx);
  void (*tanh)(const float* x, Index count, float* y);
  void (*tanh_backward)(const float* y, const float* dy, Index count, float* dx);
  // Computes y, its derivative by x, or both. Each may be null.
  void (*gelu)(const float* x, Index count, float* y, float* slope);
  void (*multiply)(const float* a, const float* b, Index count, float* y);
  // `terms`, unless null, receives the numerators.
  SoftmaxSum (*softmax_terms)(const float* logits, Index count, float* terms);
  void (*layer_norm)(LayerNormForward job);
  void (*layer_norm_backward)(LayerNormBackward job);
  // x is [pixels, count], and the same mask applies to every pixel.
  void (*dropout)(const Dropout& dropout, const float* x, Index pixels, Index count, float* y);

  // Returns whether the new weights are all finite.
  bool (*update)(const Update& update, Parameters parameters, const float* gradient, Index count);

  // The rows must lie in one band of the forward pass.
  void (*list_nonzeros)(const float* x, Range rows, const Spans& spans, const Nonzeros& nonzeros);
  // Copies x[columns] to one row of the panels, and returns whether it is all finite.
  bool (*pack_row)(const float* x, const Panels& shape, Index row, float* panels);
  void (*linear_rows)(const LinearRows& job);
  // Stores or applies the gradient of some inputs in one panel. Returns false if that leaves a
  // weight that is not finite.
  bool (*use_gradient)(const GradientUse& use, const Panels& shape, Index panel, Range inputs,
                       const float* gradient);
  Path (*linear_forward)(const LinearForward& job);
  void (*linear_result)(LinearResult job);
  // Clears `finite` if an updated weight is not finite.
  Path (*linear_backward)(const LinearBackward& job, Workspace space, bool& finite);

  // Lays out one block of a recurrence's weights and biases.
  void (*pack_gates)(const Recurrence& shape, Index block, GateParameters<const float> ih,
                     GateParameters<const float> hh, float* weights);
  void (*rnn_forward)(const RnnForward& job, Workspace space);
  void (*rnn_backward)(const RnnBackward& job, Workspace space);

  // Takes every parts-th tile of the queries, from `part`.
  void (*attention_forward)(const AttentionHead& head, Index part, Index parts, float* y,
                            Workspace space);
  void (*attention_backward)(const AttentionHead& head, const float* dy, float* dqkv,
                             Workspace space);

  const ImageKernels* image;
};

// The kernels that this CPU can run, the fastest first.
std::vector<const Kernels*> usable_kernels();

}  // namespace tenon::cpu
