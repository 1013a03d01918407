#include "model/layer.hpp"

namespace tenon {
namespace {

Layer activation(uint32_t op) {
  return [op](const Scope& scope, const Activation& x) {
    Activation y = scope.output_like(x);
    scope.add(op, tenon_activation_args{x.tensor, y.tensor});
    return y;
  };
}

}  // namespace

Layer read_relu(Section& /*keys*/) { return activation(TENON_OP_RELU); }
Layer read_tanh(Section& /*keys*/) { return activation(TENON_OP_TANH); }

}  // namespace tenon
