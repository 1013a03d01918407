#include "stages.hpp"

#include <algorithm>
#include <support/boundary.hpp>

#include "../kernels/pointwise.hpp"
#include "../kernels/tally.hpp"
#include "../kernels/update.hpp"

namespace tenon::gpu {
namespace {

using support::args_of;
using support::contains;

// Whether the op may run at the same time as the whole stage.
bool independent(Stage stage, const tenon_op& op) {
  return std::none_of(stage.begin(), stage.end(),
                      [&](const tenon_op* other) { return support::conflict(*other, op); });
}

// Threads pass along a chain at their own pace, so nothing but the value may go from op to op.
bool extends_chain(Stage stage, const tenon_op& op) {
  const PointwiseInputs inputs = pointwise_inputs(op);
  if (inputs.value == nullptr || inputs.value != chain_output(*stage.back())) return false;
  const tenon_tensor* output = chain_output(op);
  const auto entangled = [&](const tenon_op* earlier) {
    const support::Tensors written = support::writes_of(*earlier);
    return contains(written, inputs.forward) || contains(written, output) ||
           contains(support::reads_of(*earlier), output);
  };
  return stage.size() < Chain::kCapacity && std::none_of(stage.begin(), stage.end(), entangled);
}

bool same_softmax(const tenon_op& loss, const tenon_op& gradient) {
  const auto& forward = args_of<tenon_cross_entropy_args>(loss);
  const auto& backward = args_of<tenon_cross_entropy_backward_args>(gradient);
  return forward.logits == backward.logits && forward.labels == backward.labels;
}

bool is_update(uint32_t id) {
  return id == TENON_OP_SGD || id == TENON_OP_ADAM || id == TENON_OP_ADADELTA;
}

bool extends(Stage stage, const tenon_op& op) {
  const uint32_t last = stage.back()->id;
  if (is_update(op.id)) {
    return is_update(last) && stage.size() < Updates::kCapacity && independent(stage, op);
  }
  switch (op.id) {
    case TENON_OP_GATHER_LABELS:
      return last == TENON_OP_GATHER && independent(stage, op);
    case TENON_OP_CROSS_ENTROPY_BACKWARD:
      return last == TENON_OP_CROSS_ENTROPY && same_softmax(*stage.back(), op) &&
             independent(stage, op);
    // One thread does all of a tally's writing, in this order, so its ops may depend on each other.
    case TENON_OP_COUNT_CORRECT:
      return last == TENON_OP_SUM_LOSS;
    case TENON_OP_ADVANCE:
      return stage.size() < Tally::kCapacity &&
             (last == TENON_OP_SUM_LOSS || last == TENON_OP_COUNT_CORRECT || last == op.id);
    default:
      return extends_chain(stage, op);
  }
}

}  // namespace

std::vector<Stage> find_stages(support::Ops ops, bool fusion) {
  std::vector<Stage> stages;
  while (!ops.empty()) {
    size_t length = 1;
    while (fusion && length < ops.size() && extends(ops.first(length), *ops[length])) ++length;
    stages.push_back(ops.first(length));
    ops = ops.subspan(length);
  }
  return stages;
}

const tenon_tensor* chain_output(const tenon_op& op) {
  switch (op.id) {
    case TENON_OP_MAX_POOL:
      return args_of<tenon_max_pool_args>(op).y;
    case TENON_OP_LINEAR:
    case TENON_OP_CONV2D:
    case TENON_OP_MAX_POOL_BACKWARD:
      return op.writes[0];
    default:
      return pointwise_inputs(op).value != nullptr ? op.writes[0] : nullptr;
  }
}

PointwiseInputs pointwise_inputs(const tenon_op& op) {
  switch (op.id) {
    case TENON_OP_RELU:
    case TENON_OP_TANH:
      return {args_of<tenon_activation_args>(op).x};
    case TENON_OP_RELU_BACKWARD:
    case TENON_OP_TANH_BACKWARD: {
      const auto& args = args_of<tenon_activation_backward_args>(op);
      return {args.dy, args.y};
    }
    case TENON_OP_DROPOUT:
    case TENON_OP_DROPOUT2D:
      return {args_of<tenon_dropout_args>(op).x};
    default:
      return {};
  }
}

}  // namespace tenon::gpu
