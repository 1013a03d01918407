// Reverse-mode differentiation of a program, with one rule for each op.
#pragma once

#include <span>
#include <vector>

#include "program/program.hpp"

namespace tenon {

// Appends the ops that compute the gradient of sum(losses) / divisor with respect to each tensor of
// `wanted`, and returns those gradients, as temporaries, in the same order. Nothing else is
// computed: no gradient flows to the data.
std::vector<Tensor> add_gradients(Program& program, Tensor losses, double divisor,
                                  std::span<const Tensor> wanted);

}  // namespace tenon
