#include "program/op_table.hpp"

#include <stdexcept>

#include "program/shape_rules.hpp"

namespace tenon {
namespace {

using enum Access;
using enum Type;
constexpr bool optional = true;

// A field of `Args`, by name and by place.
#define FIELD(name) #name, offsetof(Args, name)

template <class Args>
OpSpec row(uint32_t id, const char* name, std::vector<Operand> operands,
           std::vector<Attribute> attributes = {}) {
  const auto check = [](const void* args) { check_shapes(*static_cast<const Args*>(args)); };
  return {id, name, sizeof(Args), check, std::move(operands), std::move(attributes)};
}

Attribute whole(const char* name, size_t offset) { return {name, offset, false}; }
Attribute real(const char* name, size_t offset) { return {name, offset, true}; }

template <class Args>
std::vector<Attribute> convolution() {
  return {whole(FIELD(stride_h)), whole(FIELD(stride_w)), whole(FIELD(padding_h)),
          whole(FIELD(padding_w))};
}

template <class Args>
std::vector<Attribute> pooling() {
  return {whole(FIELD(size_h)), whole(FIELD(size_w)), whole(FIELD(stride_h)),
          whole(FIELD(stride_w))};
}

template <class Args>
std::vector<Operand> affine() {
  return {{FIELD(x), in, {f32}},
          {FIELD(weight), in, {f32}},
          {FIELD(bias), in, {f32}, optional},
          {FIELD(y), out, {f32}}};
}

template <class Args>
std::vector<Operand> affine_backward_input() {
  return {{FIELD(dy), in, {f32}}, {FIELD(weight), in, {f32}}, {FIELD(dx), out, {f32}}};
}

template <class Args>
std::vector<Operand> affine_backward_weight() {
  return {{FIELD(x), in, {f32}},
          {FIELD(dy), in, {f32}},
          {FIELD(dweight), out, {f32}},
          {FIELD(dbias), out, {f32}, optional}};
}

template <class Args>
std::vector<Operand> update(const std::vector<Operand>& own) {
  std::vector<Operand> operands = {{FIELD(weight), in_out, {f32}},
                                   {FIELD(gradient), in, {f32}},
                                   {FIELD(schedule), in, {f32}},
                                   {FIELD(step), in, {i64}},
                                   {FIELD(grad_scale), in, {f32}, optional},
                                   {FIELD(skip), in, {i32}, optional}};
  operands.insert(operands.end(), own.begin(), own.end());
  return operands;
}

std::vector<OpSpec> make_table() {
  std::vector<OpSpec> table;
// One row: the id, the name, the struct of arguments, then operands and attributes.
#define OP(ID, name, args, ...)                                    \
  {                                                                \
    using Args = tenon_##args##_args;                              \
    table.push_back(row<Args>(TENON_OP_##ID, #name, __VA_ARGS__)); \
  }
  OP(GATHER, gather, gather,
     {{FIELD(source), in, {u8, f32}},
      {FIELD(order), in, {i32}, optional},
      {FIELD(cursor), in, {i64}},
      {FIELD(scale), in, {f32}},
      {FIELD(shift), in, {f32}},
      {FIELD(y), out, {f32}}},
     {whole(FIELD(first_row))})
  OP(GATHER_LABELS, gather_labels, gather_labels,
     {{FIELD(source), in, {i32}},
      {FIELD(order), in, {i32}, optional},
      {FIELD(cursor), in, {i64}},
      {FIELD(y), out, {i32}}},
     {whole(FIELD(first_row))})
  OP(LINEAR, linear, linear, affine<Args>())
  OP(LINEAR_BACKWARD_INPUT, linear_backward_input, linear_backward_input,
     affine_backward_input<Args>())
  OP(LINEAR_BACKWARD_WEIGHT, linear_backward_weight, linear_backward_weight,
     affine_backward_weight<Args>())
  OP(CONV2D, conv2d, conv2d, affine<Args>(), convolution<Args>())
  OP(CONV2D_BACKWARD_INPUT, conv2d_backward_input, conv2d_backward_input,
     affine_backward_input<Args>(), convolution<Args>())
  OP(CONV2D_BACKWARD_WEIGHT, conv2d_backward_weight, conv2d_backward_weight,
     affine_backward_weight<Args>(), convolution<Args>())
  OP(MAX_POOL, max_pool, max_pool,
     {{FIELD(x), in, {f32}}, {FIELD(y), out, {f32}}, {FIELD(winners), out, {i32}, optional}},
     pooling<Args>())
  OP(MAX_POOL_BACKWARD, max_pool_backward, max_pool_backward,
     {{FIELD(dy), in, {f32}}, {FIELD(winners), in, {i32}}, {FIELD(dx), out, {f32}}},
     pooling<Args>())
  OP(RELU, relu, activation, {{FIELD(x), in, {f32}}, {FIELD(y), out, {f32}}})
  OP(RELU_BACKWARD, relu_backward, activation_backward,
     {{FIELD(y), in, {f32}}, {FIELD(dy), in, {f32}}, {FIELD(dx), out, {f32}}})
  OP(TANH, tanh, activation, {{FIELD(x), in, {f32}}, {FIELD(y), out, {f32}}})
  OP(TANH_BACKWARD, tanh_backward, activation_backward,
     {{FIELD(y), in, {f32}}, {FIELD(dy), in, {f32}}, {FIELD(dx), out, {f32}}})
  OP(DROPOUT, dropout, dropout,
     {{FIELD(x), in, {f32}}, {FIELD(step), in, {i64}}, {FIELD(y), out, {f32}}},
     {real(FIELD(rate)), whole(FIELD(seed)), whole(FIELD(stream)), whole(FIELD(first_row))})
  OP(DROPOUT2D, dropout2d, dropout,
     {{FIELD(x), in, {f32}}, {FIELD(step), in, {i64}}, {FIELD(y), out, {f32}}},
     {real(FIELD(rate)), whole(FIELD(seed)), whole(FIELD(stream)), whole(FIELD(first_row))})
  OP(CROSS_ENTROPY, cross_entropy, cross_entropy,
     {{FIELD(logits), in, {f32}}, {FIELD(labels), in, {i32}}, {FIELD(losses), out, {f32}}})
  OP(CROSS_ENTROPY_BACKWARD, cross_entropy_backward, cross_entropy_backward,
     {{FIELD(logits), in, {f32}}, {FIELD(labels), in, {i32}}, {FIELD(dlogits), out, {f32}}},
     {real(FIELD(divisor))})
  OP(SGD, sgd, sgd, update<Args>({{FIELD(velocity), in_out, {f32}, optional}}),
     {real(FIELD(weight_decay)), whole(FIELD(nesterov))})
  OP(ADAM, adam, adam,
     update<Args>({{FIELD(updates), in, {i64}},
                   {FIELD(mean), in_out, {f32}},
                   {FIELD(variance), in_out, {f32}}}),
     {real(FIELD(weight_decay)), real(FIELD(beta2)), real(FIELD(eps))})
  OP(ADADELTA, adadelta, adadelta,
     update<Args>({{FIELD(variance), in_out, {f32}}, {FIELD(delta_variance), in_out, {f32}}}),
     {real(FIELD(weight_decay)), real(FIELD(rho)), real(FIELD(eps))})
  OP(SUM_LOSS, sum_loss, sum_loss,
     {{FIELD(losses), in, {f32}},
      {FIELD(step), in, {i64}},
      {FIELD(sum), in_out, {f64}},
      {FIELD(first_bad_step), in_out, {i64}}})
  OP(COUNT_CORRECT, count_correct, count_correct,
     {{FIELD(logits), in, {f32}}, {FIELD(labels), in, {i32}}, {FIELD(count), in_out, {i64}}})
  OP(ADVANCE, advance, advance,
     {{FIELD(counter), in_out, {i64}}, {FIELD(skip), in, {i32}, optional}}, {whole(FIELD(amount))})
#undef OP
  return table;
}

#undef FIELD

}  // namespace

std::span<const OpSpec> op_table() {
  static const std::vector<OpSpec> table = make_table();
  return table;
}

const OpSpec& op_spec(uint32_t id) {
  for (const OpSpec& spec : op_table()) {
    if (spec.id == id) return spec;
  }
  throw std::invalid_argument("no op has the id " + std::to_string(id));
}

}  // namespace tenon
