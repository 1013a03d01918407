#include "arguments.hpp"

#include <support/boundary.hpp>

namespace tenon::gpu {
namespace {

using support::args_of;

template <class Args>
BatchRows batch_rows(const Args& args, const Layout& layout) {
  return {layout.at<int32_t>(args.order), layout.at<int64_t>(args.cursor), args.first_row};
}

template <class Args>
PoolShape pool_shape(const Args& args, const tenon_tensor* x, const tenon_tensor* y) {
  return {nchw_of(x),
          nchw_of(y),
          narrow(args.size_h),
          narrow(args.size_w),
          narrow(args.stride_h),
          narrow(args.stride_w)};
}

Link link_of(const tenon_op& op, const Layout& layout) {
  const float* forward = layout.at(pointwise_inputs(op).forward);
  float* result = layout.at(chain_output(op));
  if (op.id == TENON_OP_RELU) return {Link::Kind::kRelu, nullptr, result};
  if (op.id == TENON_OP_TANH) return {Link::Kind::kTanh, nullptr, result};
  if (op.id == TENON_OP_RELU_BACKWARD) return {Link::Kind::kReluBackward, forward, result};
  if (op.id == TENON_OP_TANH_BACKWARD) return {Link::Kind::kTanhBackward, forward, result};
  const auto& args = args_of<tenon_dropout_args>(op);
  return {.kind = Link::Kind::kDropout,
          .result = result,
          .row = columns_of(args.x),
          .plane = op.id == TENON_OP_DROPOUT2D ? plane_of(args.x) : 1,
          .mask = {layout.at<int64_t>(args.step), args.seed, args.stream, args.first_row,
                   tenon_dropout_threshold(args.rate), static_cast<float>(1 - args.rate)}};
}

// The part that the three optimizers have in common.
template <class Args>
Update plain_update(const Args& args, const Layout& layout) {
  return {.rule = Update::Rule::kSgd,
          .count = count_of(args.weight),
          .weight = layout.at(args.weight),
          .gradient = layout.at(args.gradient),
          .schedule = layout.at(args.schedule),
          .schedule_rows = args.schedule->shape[0],
          .step = layout.at<int64_t>(args.step),
          .gradient_scale = layout.at(args.grad_scale),
          .skip = layout.at<int32_t>(args.skip),
          .weight_decay = static_cast<float>(args.weight_decay)};
}

Update update_of(const tenon_sgd_args& args, const Layout& layout) {
  Update update = plain_update(args, layout);
  if (args.velocity == nullptr) return update;
  update.rule = args.nesterov != 0 ? Update::Rule::kNesterov : Update::Rule::kMomentum;
  update.moment = layout.at(args.velocity);
  return update;
}

Update update_of(const tenon_adam_args& args, const Layout& layout) {
  Update update = plain_update(args, layout);
  update.rule = Update::Rule::kAdam;
  update.moment = layout.at(args.mean);
  update.variance = layout.at(args.variance);
  update.decay = Decay::of(args.beta2);
  update.eps = static_cast<float>(args.eps);
  update.updates = layout.at<int64_t>(args.updates);
  return update;
}

Update update_of(const tenon_adadelta_args& args, const Layout& layout) {
  Update update = plain_update(args, layout);
  update.rule = Update::Rule::kAdadelta;
  update.moment = layout.at(args.delta_variance);
  update.variance = layout.at(args.variance);
  update.decay = Decay::of(args.rho);
  update.eps = static_cast<float>(args.eps);
  return update;
}

}  // namespace

Chain extend(Chain chain, support::Ops ops, const Layout& layout) {
  for (const tenon_op* op : ops) chain.add(link_of(*op, layout));
  return chain;
}

Gather gather_kernel(Stage stage, const Layout& layout) {
  Gather kernel{};
  if (stage.front()->id == TENON_OP_GATHER) {
    const auto& args = args_of<tenon_gather_args>(*stage.front());
    kernel.inputs = {.rows = batch_rows(args, layout),
                     .source = layout.at<void>(args.source),
                     .bytes = args.source->type == TENON_U8,
                     .scale = layout.at(args.scale),
                     .shift = layout.at(args.shift),
                     .y = layout.at(args.y),
                     .count = count_of(args.y),
                     .row = columns_of(args.y),
                     .plane = plane_of(args.y)};
  }
  if (stage.back()->id == TENON_OP_GATHER_LABELS) {
    const auto& args = args_of<tenon_gather_labels_args>(*stage.back());
    kernel.labels = {batch_rows(args, layout), layout.at<int32_t>(args.source),
                     layout.at<int32_t>(args.y), count_of(args.y)};
  }
  return kernel;
}

Pointwise pointwise_kernel(Stage stage, const Layout& layout) {
  const tenon_tensor* x = pointwise_inputs(*stage.front()).value;
  return {layout.at(x), count_of(x), extend({}, stage, layout)};
}

MaxPool pool_kernel(Stage stage, const Layout& layout) {
  const auto& args = args_of<tenon_max_pool_args>(*stage.front());
  return {pool_shape(args, args.x, args.y), layout.at(args.x), layout.at(args.y),
          layout.at<int32_t>(args.winners), extend({}, stage.subspan(1), layout)};
}

MaxPoolBackward pool_backward_kernel(Stage stage, const Layout& layout) {
  const auto& args = args_of<tenon_max_pool_backward_args>(*stage.front());
  return {pool_shape(args, args.dx, args.dy), layout.at(args.dy), layout.at<int32_t>(args.winners),
          layout.at(args.dx), extend({}, stage.subspan(1), layout)};
}

CrossEntropy loss_kernel(Stage stage, const Layout& layout) {
  CrossEntropy kernel{};
  const auto take_inputs = [&](const auto& args) {
    kernel.logits = layout.at(args.logits);
    kernel.labels = layout.at<int32_t>(args.labels);
    kernel.rows = rows_of(args.logits);
    kernel.classes = columns_of(args.logits);
  };
  if (stage.front()->id == TENON_OP_CROSS_ENTROPY) {
    const auto& args = args_of<tenon_cross_entropy_args>(*stage.front());
    take_inputs(args);
    kernel.losses = layout.at(args.losses);
  }
  if (stage.back()->id == TENON_OP_CROSS_ENTROPY_BACKWARD) {
    const auto& args = args_of<tenon_cross_entropy_backward_args>(*stage.back());
    take_inputs(args);
    kernel.dlogits = layout.at(args.dlogits);
    kernel.divisor = static_cast<float>(args.divisor);
  }
  return kernel;
}

Updates update_kernel(Stage stage, const Layout& layout) {
  Updates kernel{};
  for (const tenon_op* op : stage) {
    if (op->id == TENON_OP_SGD) {
      kernel.add(update_of(args_of<tenon_sgd_args>(*op), layout));
    } else if (op->id == TENON_OP_ADAM) {
      kernel.add(update_of(args_of<tenon_adam_args>(*op), layout));
    } else {
      kernel.add(update_of(args_of<tenon_adadelta_args>(*op), layout));
    }
  }
  return kernel;
}

Tally tally_kernel(Stage stage, const Layout& layout) {
  Tally kernel{};
  for (const tenon_op* op : stage) {
    if (op->id == TENON_OP_SUM_LOSS) {
      const auto& args = args_of<tenon_sum_loss_args>(*op);
      kernel.losses = {layout.at(args.losses), count_of(args.losses), layout.at<int64_t>(args.step),
                       layout.at<double>(args.sum), layout.at<int64_t>(args.first_bad_step)};
    } else if (op->id == TENON_OP_COUNT_CORRECT) {
      const auto& args = args_of<tenon_count_correct_args>(*op);
      kernel.answers = {layout.at(args.logits), layout.at<int32_t>(args.labels),
                        rows_of(args.logits), columns_of(args.logits),
                        layout.at<int64_t>(args.count)};
    } else {
      const auto& args = args_of<tenon_advance_args>(*op);
      kernel.counters[kernel.counter_count++] = {layout.at<int64_t>(args.counter),
                                                 layout.at<int32_t>(args.skip), args.amount};
    }
  }
  return kernel;
}

}  // namespace tenon::gpu
