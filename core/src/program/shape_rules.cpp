#include "program/shape_rules.hpp"

#include <stdexcept>
#include <string>

namespace tenon {
namespace {

using Tensor = const tenon_tensor*;

void require(bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(rule);
}

// An absent tensor has any shape.
void expect(Tensor tensor, const Shape& shape) {
  if (tensor == nullptr || shape_of(tensor) == shape) return;
  throw std::invalid_argument("an operand is " + to_string(shape_of(tensor)) + " but must be " +
                              to_string(shape));
}

int64_t rows(Tensor tensor) {
  require(tensor->rank >= 2, "rows need a rank of at least 2");
  return tensor->shape[0];
}

void linear(Tensor x, Tensor weight, Tensor bias, Tensor y) {
  expect(weight, {weight->shape[0], tenon_row_elements(x)});
  expect(bias, {weight->shape[0]});
  expect(y, {rows(x), weight->shape[0]});
}

template <class Args>
void conv2d(const Args& a, Tensor x, Tensor weight, Tensor bias, Tensor y) {
  require(x->rank == 4 && weight->rank == 4, "images and filters need a rank of 4");
  require(a.stride_h >= 1 && a.stride_w >= 1, "a stride must be at least 1");
  require(a.padding_h >= 0 && a.padding_w >= 0, "padding must not be negative");
  const int64_t* filter = weight->shape;
  expect(weight, {filter[0], x->shape[1], filter[2], filter[3]});
  expect(bias, {filter[0]});
  expect(y, {x->shape[0], filter[0], window_count(x->shape[2], filter[2], a.stride_h, a.padding_h),
             window_count(x->shape[3], filter[3], a.stride_w, a.padding_w)});
}

template <class Args>
void max_pool(const Args& a, Tensor x, Tensor y) {
  require(x->rank == 4, "images need a rank of 4");
  require(a.size_h >= 1 && a.size_w >= 1, "a window must be at least 1×1");
  require(a.stride_h >= 1 && a.stride_w >= 1, "a stride must be at least 1");
  expect(y, {x->shape[0], x->shape[1], window_count(x->shape[2], a.size_h, a.stride_h),
             window_count(x->shape[3], a.size_w, a.stride_w)});
  expect(a.winners, shape_of(y));
}

template <class Args>
void gather(const Args& a) {
  require(a.order == nullptr || a.order->rank == 1, "the order needs a rank of 1");
  require(a.first_row >= 0, "the first row must not be negative");
  expect(a.cursor, {1});
  expect(a.y, with_rows(a.y->shape[0], row_of(shape_of(a.source))));
}

template <class Args>
void update(const Args& a, std::initializer_list<Tensor> moments) {
  expect(a.gradient, shape_of(a.weight));
  for (Tensor moment : moments) expect(moment, shape_of(a.weight));
  expect(a.schedule, {a.schedule->shape[0], 2});
  for (Tensor scalar : {a.step, a.grad_scale, a.skip}) expect(scalar, {1});
}

}  // namespace

int64_t window_count(int64_t extent, int64_t window, int64_t stride, int64_t padding) {
  const int64_t slack = extent + 2 * padding - window;
  return slack < 0 ? 0 : slack / stride + 1;
}

void check_shapes(const tenon_gather_args& args) {
  rows(args.source);
  gather(args);
  expect(args.scale, {args.source->shape[1]});
  expect(args.shift, {args.source->shape[1]});
}

void check_shapes(const tenon_gather_labels_args& args) {
  expect(args.source, {args.source->shape[0]});
  gather(args);
}

void check_shapes(const tenon_linear_args& args) { linear(args.x, args.weight, args.bias, args.y); }

void check_shapes(const tenon_linear_backward_input_args& args) {
  linear(args.dx, args.weight, nullptr, args.dy);
}

void check_shapes(const tenon_linear_backward_weight_args& args) {
  linear(args.x, args.dweight, args.dbias, args.dy);
}

void check_shapes(const tenon_conv2d_args& args) {
  conv2d(args, args.x, args.weight, args.bias, args.y);
}

void check_shapes(const tenon_conv2d_backward_input_args& args) {
  conv2d(args, args.dx, args.weight, nullptr, args.dy);
}

void check_shapes(const tenon_conv2d_backward_weight_args& args) {
  conv2d(args, args.x, args.dweight, args.dbias, args.dy);
}

void check_shapes(const tenon_max_pool_args& args) { max_pool(args, args.x, args.y); }

void check_shapes(const tenon_max_pool_backward_args& args) { max_pool(args, args.dx, args.dy); }

void check_shapes(const tenon_activation_args& args) { expect(args.y, shape_of(args.x)); }

void check_shapes(const tenon_activation_backward_args& args) {
  expect(args.dy, shape_of(args.y));
  expect(args.dx, shape_of(args.y));
}

void check_shapes(const tenon_dropout_args& args) {
  require(args.rate >= 0 && args.rate < 1, "the rate must be at least 0 and below 1");
  rows(args.x);
  expect(args.step, {1});
  expect(args.y, shape_of(args.x));
}

void check_shapes(const tenon_cross_entropy_args& args) {
  expect(args.labels, {rows(args.logits)});
  expect(args.losses, {rows(args.logits)});
}

void check_shapes(const tenon_cross_entropy_backward_args& args) {
  require(args.divisor > 0, "the divisor must be above 0");
  expect(args.labels, {rows(args.logits)});
  expect(args.dlogits, shape_of(args.logits));
}

void check_shapes(const tenon_sgd_args& args) { update(args, {args.velocity}); }

void check_shapes(const tenon_adam_args& args) {
  update(args, {args.mean, args.variance});
  expect(args.updates, {1});
}

void check_shapes(const tenon_adadelta_args& args) {
  update(args, {args.variance, args.delta_variance});
}

void check_shapes(const tenon_sum_loss_args& args) {
  expect(args.losses, {args.losses->shape[0]});
  for (Tensor scalar : {args.step, args.sum, args.first_bad_step}) expect(scalar, {1});
}

void check_shapes(const tenon_count_correct_args& args) {
  expect(args.labels, {rows(args.logits)});
  expect(args.count, {1});
}

void check_shapes(const tenon_advance_args& args) {
  expect(args.counter, {1});
  expect(args.skip, {1});
}

}  // namespace tenon
