// First: cut the program into stages, runs of neighbouring ops that are carried out together.
//
//   gather, gather_labels
//   linear, conv2d, max_pool, its gradient or a pointwise op, and the pointwise ops fed by it
//   cross_entropy, cross_entropy_backward
//   updates
//   sum_loss, count_correct, advances
//
// No op is moved. One that fits no pattern is a stage by itself.
#pragma once

#include <support/dataflow.hpp>
#include <vector>

namespace tenon::gpu {

using Stage = support::Ops;

std::vector<Stage> find_stages(support::Ops ops, bool fusion);

// What an op hands on to a pointwise op after it; null if it cannot be part of a chain.
const tenon_tensor* chain_output(const tenon_op& op);

struct PointwiseInputs {
  const tenon_tensor* value = nullptr;    // what comes along the chain; null for other ops
  const tenon_tensor* forward = nullptr;  // for a gradient, the forward op's output
};
PointwiseInputs pointwise_inputs(const tenon_op& op);

}  // namespace tenon::gpu
