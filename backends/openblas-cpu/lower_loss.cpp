// Cross entropy, its gradient, and the metrics.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "lowering.hpp"

namespace tenon::cpu {
namespace {

// Calls body(logits, label, out) for each row of `result`.
template <class Args, class Body>
void emit_over_labels(Lowering& ctx, const tenon_op& op, const Args& args, Tensor result,
                      Body body) {
  const Index classes = width_of(args.logits);
  Step step = Step::over_any_rows(name_of(op), rows_of(args.logits), 100 + 2 * classes);
  const auto logits = step.by_row<const float>(ctx.input(args.logits));
  const auto labels = step.by_row<const int32_t>(ctx.input(args.labels));
  const auto out = step.by_row<float>(ctx.output(result));
  ctx.emit(std::move(step), [=, width = width_of(result)](const Task& task) {
    for (Index row = 0; row < task.rows; ++row) {
      body(task[logits] + row * classes, task[labels][row], task[out] + row * width);
    }
  });
}

}  // namespace

void lower_cross_entropy(Lowering& ctx, const tenon_op& op) {
  const auto& args = args_of<tenon_cross_entropy_args>(op);
  const Index classes = width_of(args.logits);
  const auto loss = [=, terms = ctx.kernels.softmax_terms](const float* logits, Index label,
                                                           float* out) {
    const auto [max_logit, sum] = terms(logits, classes, nullptr);
    *out = static_cast<float>(std::log(double{sum}) + (double{max_logit} - logits[label]));
  };
  emit_over_labels(ctx, op, args, args.losses, loss);
}

void lower_cross_entropy_backward(Lowering& ctx, const tenon_op& op) {
  const auto& args = args_of<tenon_cross_entropy_backward_args>(op);
  const Index classes = width_of(args.logits);
  const double scale = 1 / args.divisor;
  const auto gradient = [=, &kernels = ctx.kernels](const float* logits, Index label, float* out) {
    const double norm = 1.0 / kernels.softmax_terms(logits, classes, out).sum;
    const auto at_label = static_cast<float>((out[label] * norm - 1) * scale);
    kernels.scale_floats(out, classes, static_cast<float>(norm * scale), 0, out);
    out[label] = at_label;
  };
  emit_over_labels(ctx, op, args, args.dlogits, gradient);
}

void lower_sum_loss(Lowering& ctx, const tenon_op& op) {
  const auto& args = args_of<tenon_sum_loss_args>(op);
  Step step = Step::in_tasks(name_of(op), 1);
  const auto losses = step.all_rows<const float>(ctx.input(args.losses));
  const auto counter = step.all_rows<const int64_t>(ctx.input(args.step));
  const auto sum = step.all_rows<double>(ctx.in_place(args.sum));
  const auto first_bad_step = step.all_rows<int64_t>(ctx.in_place(args.first_bad_step));
  ctx.emit(std::move(step), [=, rows = rows_of(args.losses)](const Task& task) {
    const double total = std::accumulate(task[losses], task[losses] + rows, 0.0);
    *task[sum] += total;
    if (!std::isfinite(total) && *task[first_bad_step] < 0) *task[first_bad_step] = *task[counter];
  });
}

void lower_count_correct(Lowering& ctx, const tenon_op& op) {
  const auto& args = args_of<tenon_count_correct_args>(op);
  const Index rows = rows_of(args.logits);
  const Index classes = width_of(args.logits);
  const Slot slot = ctx.temporary(rows, 1);
  Step step = Step::over_any_rows(name_of(op), rows, 10 + 2 * classes);
  step.timing = Step::Timing::kEarly;
  const auto logits = step.by_row<const float>(ctx.input(args.logits));
  const auto labels = step.by_row<const int32_t>(ctx.input(args.labels));
  const auto correct = step.by_row<int32_t>(slot);
  ctx.emit(std::move(step), [=](const Task& task) {
    for (Index row = 0; row < task.rows; ++row) {
      const float* scores = task[logits] + row * classes;
      const Index best = std::max_element(scores, scores + classes) - scores;
      task[correct][row] = best == task[labels][row] ? 1 : 0;
    }
  });

  Step total = Step::in_tasks(name_of(op) + " (total)", 1);
  const auto each = total.all_rows<const int32_t>(slot);
  const auto count = total.all_rows<int64_t>(ctx.in_place(args.count));
  ctx.emit(std::move(total), [=](const Task& task) {
    *task[count] = std::accumulate(task[each], task[each] + rows, *task[count]);
  });
}

}  // namespace tenon::cpu
