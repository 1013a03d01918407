// Ops that change state in place: updates, metrics and counters.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "lowering.hpp"

namespace tenon::cpu {
namespace {

Update::Decay decay(double keep) {
  return {static_cast<float>(keep), static_cast<float>(1 - keep)};
}

// Reads what all three updates begin with, and leaves the rest to finish(task, momentum, update).
template <class Args, class Finish>
std::function<Update(const Task&)> constants(Lowering& to, const Args& args, Step& step,
                                             Finish finish) {
  const auto schedule = step.whole<const float>(to.input(args.schedule));
  const auto counter = step.whole<const int64_t>(to.input(args.step));
  const auto grad_scale = step.whole<const float>(to.input(args.grad_scale));
  const auto skip = step.whole<const int32_t>(to.input(args.skip));
  const Index period = rows_of(args.schedule);
  const auto weight_decay = static_cast<float>(args.weight_decay);
  return [=](const Task& task) {
    if (skip.slot != kNoSlot && *task[skip] != 0) return Update{.rule = Update::Rule::kSkip};
    const float* entry = task[schedule] + *task[counter] % period * 2;
    Update update = {.rate = entry[0],
                     .grad_scale = grad_scale.slot != kNoSlot ? *task[grad_scale] : 1,
                     .weight_decay = weight_decay};
    finish(task, entry[1], update);
    return update;
  };
}

}  // namespace

std::function<Update(const Task&)> update_constants(Lowering& to, const tenon_op& op, Step& step) {
  using Rule = Update::Rule;
  if (op.id == TENON_OP_SGD) {
    const auto& args = args_of<tenon_sgd_args>(op);
    const Rule with_velocity = args.nesterov != 0 ? Rule::kNesterov : Rule::kMomentum;
    const Rule rule = args.velocity != nullptr ? with_velocity : Rule::kSgd;
    return constants(to, args, step, [rule](const Task&, float momentum, Update& update) {
      update.rule = rule;
      update.mean = {momentum, 1};
    });
  }
  if (op.id == TENON_OP_ADAM) {
    const auto& args = args_of<tenon_adam_args>(op);
    const auto updates = step.whole<const int64_t>(to.input(args.updates));
    return constants(to, args, step, [=](const Task& task, double beta1, Update& update) {
      const auto t = static_cast<double>(*task[updates] + 1);
      const double root = std::sqrt(1 - std::pow(args.beta2, t));
      update.rule = Rule::kAdam;
      update.rate = static_cast<float>(update.rate * root / (1 - std::pow(beta1, t)));
      update.eps = static_cast<float>(args.eps * root);
      update.mean = decay(beta1);
      update.square = decay(args.beta2);
    });
  }
  const auto& args = args_of<tenon_adadelta_args>(op);
  return constants(to, args, step, [=](const Task&, float, Update& update) {
    update.rule = Rule::kAdadelta;
    update.eps = static_cast<float>(args.eps);
    update.square = decay(args.rho);
  });
}

void lower_update(Lowering& to, const tenon_op& op) {
  constexpr Index kPiece = 8192;
  const UpdateOperands operands = operands_of(op);
  const Index count = tenon_elements(operands.weight);
  Step step = Step::in_tasks(name_of(op), ceil_div(count, kPiece));
  const auto constants_now = update_constants(to, op, step);
  const auto gradient = step.whole<const float>(to.input(operands.gradient));
  const auto weight = step.whole<float>(to.in_place(operands.weight));
  const auto first = step.whole<float>(to.in_place(operands.first));
  const auto second = step.whole<float>(to.in_place(operands.second));
  to.emit(std::move(step), [=, update = to.kernels.update](const Task& task) {
    const Index start = task.index * kPiece;
    const Parameters parameters = {task[weight], task[first], task[second]};
    update(constants_now(task), parameters.from(start), task[gradient] + start,
           std::min(kPiece, count - start));
  });
}

void lower_sum_loss(Lowering& to, const tenon_op& op) {
  const auto& args = args_of<tenon_sum_loss_args>(op);
  Step step = Step::in_tasks(name_of(op), 1);
  const auto losses = step.whole<const float>(to.input(args.losses));
  const auto counter = step.whole<const int64_t>(to.input(args.step));
  const auto sum = step.whole<double>(to.in_place(args.sum));
  const auto first_bad_step = step.whole<int64_t>(to.in_place(args.first_bad_step));
  to.emit(std::move(step), [=, rows = rows_of(args.losses)](const Task& task) {
    const double total = std::accumulate(task[losses], task[losses] + rows, 0.0);
    *task[sum] += total;
    if (!std::isfinite(total) && *task[first_bad_step] < 0) *task[first_bad_step] = *task[counter];
  });
}

void lower_count_correct(Lowering& to, const tenon_op& op) {
  const auto& args = args_of<tenon_count_correct_args>(op);
  const Index rows = rows_of(args.logits);
  const Index classes = width_of(args.logits);
  Step step = Step::in_tasks(name_of(op), 1);
  const auto logits = step.whole<const float>(to.input(args.logits));
  const auto labels = step.whole<const int32_t>(to.input(args.labels));
  const auto count = step.whole<int64_t>(to.in_place(args.count));
  to.emit(std::move(step), [=](const Task& task) {
    int64_t correct = 0;
    for (Index row = 0; row < rows; ++row) {
      const float* scores = task[logits] + row * classes;
      correct += std::max_element(scores, scores + classes) - scores == task[labels][row] ? 1 : 0;
    }
    *task[count] += correct;
  });
}

void lower_advance(Lowering& to, const tenon_op& op) {
  const auto& args = args_of<tenon_advance_args>(op);
  Step step = Step::in_tasks(name_of(op), 1);
  const auto skip = step.whole<const int32_t>(to.input(args.skip));
  const auto counter = step.whole<int64_t>(to.in_place(args.counter));
  to.emit(std::move(step), [=, amount = args.amount](const Task& task) {
    if (skip.slot == kNoSlot || *task[skip] == 0) *task[counter] += amount;
  });
}

}  // namespace tenon::cpu
