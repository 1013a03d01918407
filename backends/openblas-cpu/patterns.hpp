// The arrangements of ops that this backend runs as one. Nothing here knows about kernels.
#pragma once

#include <tenon/backend.h>

#include <memory>
#include <optional>
#include <vector>

#include "support/dataflow.hpp"

namespace tenon::cpu {

using Tensor = const tenon_tensor*;
using Op = const tenon_op*;

// A linear layer whose weight, moments and weight gradient nothing else in the program touches.
// In a program that does not train the weight, the ops are all null.
struct PackableLayer {
  Op backward_input = nullptr;  // may be null in training too
  Op backward_weight = nullptr;
  Op update = nullptr;
};

// What the three update ops have in common.
struct UpdateOperands {
  Tensor weight;
  Tensor gradient;
  Tensor first;  // the moments, as in Parameters
  Tensor second;
  bool keeps_zeros;  // whether a weight that is 0, with gradient and moments 0, stays so
};
UpdateOperands operands_of(const tenon_op& update);

// A program's ops, as lowering goes through them. Without `fuse`, no pattern ever matches.
class Patterns {
 public:
  Patterns(support::Ops ops, bool fuse);

  // The next op in order that has not been taken, or null at the end.
  Op take_next();
  // Takes a later op that is being lowered along with the current one.
  void take(Op op);

  // Takes and returns the only reader of a temporary, if it has this id and may run now.
  Op take_only_reader(Tensor tensor, uint32_t id);
  // Takes the relu_backward that is the only reader of `gradient`, if it looks at `activation`.
  Op take_relu_backward(Tensor gradient, Tensor activation);
  // Takes the dropout2d that is the only reader of `tensor`, unless the winners of the pooling that
  // made it, which may be null, matter in the planes that are dropped.
  Op take_dropout2d(Tensor tensor, Tensor winners);
  // Takes the weight gradient of the same convolution as this input gradient.
  Op take_conv_backward_weight(const tenon_conv2d_backward_input_args& backward);

  [[nodiscard]] std::optional<PackableLayer> packable_layer(Tensor weight) const;
  // The weight whose update is the only reader of `gradient`, or null.
  [[nodiscard]] Tensor weight_updated_by(Tensor gradient) const;

  // Whether the rest of the program discards dx wherever x is zero, as it does when x came from a
  // ReLU, perhaps through dropouts.
  [[nodiscard]] bool ignored_where_zero(Tensor x, Tensor dx) const;

  // The earlier dropout that draws the same mask as this one, if there is one.
  [[nodiscard]] Op forward_dropout(Op backward) const;

  // The max_pool_backward that makes `gradient`, if only convolutions read that. They can work
  // from the pooled gradient and the winners, so the tensor need never exist.
  [[nodiscard]] Op unpooling_for_convolutions(Tensor gradient) const;

 private:
  [[nodiscard]] support::Dataflow flow() const { return support::Dataflow(ops_); }
  [[nodiscard]] size_t place(Op op) const;
  [[nodiscard]] Op writer(Tensor tensor) const;
  [[nodiscard]] Op only_reader(Tensor tensor) const;
  [[nodiscard]] bool may_run_now(Op op) const;
  [[nodiscard]] bool unchanged_until(Tensor tensor, Op op) const;
  [[nodiscard]] bool same_mask(Op forward, Op backward) const;

  void pool_before_activation(size_t at);
  Op retarget(Op op, std::initializer_list<std::pair<Tensor, Tensor>> changes);
  Tensor temporary_like(Tensor tensor);

  bool fuse_;
  std::vector<Op> ops_;
  std::vector<bool> taken_;
  std::vector<std::shared_ptr<void>> made_;  // the ops and tensors that rewriting has added
};

}  // namespace tenon::cpu
