#include "program/gradients.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

namespace tenon {
namespace {

// What a rule works with, on the way from the loss back to the first op.
struct Backward {
  Program& program;
  double divisor;
  std::set<Tensor> varying;  // the wanted tensors, and all that depends on them
  std::map<Tensor, Tensor> gradients;

  [[nodiscard]] bool needs(Tensor tensor) const { return varying.contains(tensor); }
  [[nodiscard]] Tensor of(Tensor tensor) const { return gradients.at(tensor); }

  // A tensor for the rule to write the gradient of `tensor` into.
  Tensor make(Tensor tensor) {
    if (tensor == nullptr) return nullptr;
    const std::string& name = program.name(tensor);
    if (gradients.contains(tensor)) {
      throw std::invalid_argument(name + " is used twice, and no op adds gradients");
    }
    return gradients[tensor] = program.temporary(name + "/gradient", Type::f32, shape_of(tensor));
  }
};

// In both affine rules the input's gradient comes first. It is the last op to read the weight, so a
// backend is then free to update the weight while it computes that gradient.
void linear(Backward& back, const tenon_op& op) {
  const auto& a = args_of<tenon_linear_args>(op);
  Tensor dy = back.of(a.y);
  if (back.needs(a.x)) {
    back.program.add(TENON_OP_LINEAR_BACKWARD_INPUT, op.label,
                     tenon_linear_backward_input_args{dy, a.weight, back.make(a.x)});
  }
  if (back.needs(a.weight) || back.needs(a.bias)) {
    back.program.add(
        TENON_OP_LINEAR_BACKWARD_WEIGHT, op.label,
        tenon_linear_backward_weight_args{a.x, dy, back.make(a.weight), back.make(a.bias)});
  }
}

void conv2d(Backward& back, const tenon_op& op) {
  const auto& a = args_of<tenon_conv2d_args>(op);
  Tensor dy = back.of(a.y);
  if (back.needs(a.x)) {
    back.program.add(TENON_OP_CONV2D_BACKWARD_INPUT, op.label,
                     tenon_conv2d_backward_input_args{dy, a.weight, back.make(a.x), a.stride_h,
                                                      a.stride_w, a.padding_h, a.padding_w});
  }
  if (back.needs(a.weight) || back.needs(a.bias)) {
    back.program.add(
        TENON_OP_CONV2D_BACKWARD_WEIGHT, op.label,
        tenon_conv2d_backward_weight_args{a.x, dy, back.make(a.weight), back.make(a.bias),
                                          a.stride_h, a.stride_w, a.padding_h, a.padding_w});
  }
}

void max_pool(Backward& back, const tenon_op& op) {
  const auto& a = args_of<tenon_max_pool_args>(op);
  back.program.add(TENON_OP_MAX_POOL_BACKWARD, op.label,
                   tenon_max_pool_backward_args{back.of(a.y), a.winners, back.make(a.x), a.size_h,
                                                a.size_w, a.stride_h, a.stride_w});
}

template <uint32_t backward_id>
void activation(Backward& back, const tenon_op& op) {
  const auto& a = args_of<tenon_activation_args>(op);
  back.program.add(backward_id, op.label,
                   tenon_activation_backward_args{a.y, back.of(a.y), back.make(a.x)});
}

void dropout(Backward& back, const tenon_op& op) {
  const auto& a = args_of<tenon_dropout_args>(op);
  tenon_dropout_args same_mask = a;
  same_mask.x = back.of(a.y);
  same_mask.y = back.make(a.x);
  back.program.add(op.id, op.label, same_mask);
}

void cross_entropy(Backward& back, const tenon_op& op) {
  const auto& a = args_of<tenon_cross_entropy_args>(op);
  back.program.add(
      TENON_OP_CROSS_ENTROPY_BACKWARD, op.label,
      tenon_cross_entropy_backward_args{a.logits, a.labels, back.make(a.logits), back.divisor});
}

void apply_rule(Backward& back, const tenon_op& op) {
  static const std::map<uint32_t, void (*)(Backward&, const tenon_op&)> rules = {
      {TENON_OP_LINEAR, linear},
      {TENON_OP_CONV2D, conv2d},
      {TENON_OP_MAX_POOL, max_pool},
      {TENON_OP_RELU, activation<TENON_OP_RELU_BACKWARD>},
      {TENON_OP_TANH, activation<TENON_OP_TANH_BACKWARD>},
      {TENON_OP_DROPOUT, dropout},
      {TENON_OP_DROPOUT2D, dropout},
      {TENON_OP_CROSS_ENTROPY, cross_entropy},
  };
  const auto rule = rules.find(op.id);
  if (rule == rules.end()) throw std::invalid_argument(std::string(op.name) + " has no gradient");
  rule->second(back, op);
}

}  // namespace

std::vector<Tensor> add_gradients(Program& program, Tensor losses, double divisor,
                                  std::span<const Tensor> wanted) {
  Backward back{program, divisor, {wanted.begin(), wanted.end()}};
  std::vector<const tenon_op*> path;
  for (const tenon_op* op : program.ops()) {
    if (std::ranges::any_of(reads_of(*op), [&](Tensor input) { return back.needs(input); })) {
      back.varying.insert(op->writes, op->writes + op->write_count);
      path.push_back(op);
    }
  }

  std::ranges::reverse(path);
  for (const tenon_op* op : path) {
    Tensor output = op->writes[0];
    if (output == losses || back.gradients.contains(output)) apply_rule(back, *op);
  }

  std::vector<Tensor> gradients;
  for (Tensor tensor : wanted) gradients.push_back(back.of(tensor));
  return gradients;
}

}  // namespace tenon
