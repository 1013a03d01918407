#include "lowering.hpp"

#include <utility>

namespace tenon::cpu {
namespace {

using Lower = void (*)(Lowering&, const tenon_op&);

void lower_in_loop(Lowering& ctx, const tenon_op& op) {
  if (!lower_layer_norm(ctx, op)) ctx.fuser.lower(op);
}

Lower lowering_for(uint32_t id) {
  static const std::map<uint32_t, Lower> table = {
      {TENON_OP_GATHER, lower_gather},
      {TENON_OP_GATHER_LABELS, lower_gather_labels},
      {TENON_OP_LINEAR, lower_linear},
      {TENON_OP_LINEAR_BACKWARD_INPUT, lower_linear_backward_input},
      {TENON_OP_LINEAR_BACKWARD_WEIGHT, lower_linear_backward_weight},
      {TENON_OP_GROUPED_CONV2D, lower_conv},
      {TENON_OP_GROUPED_CONV2D_BACKWARD_INPUT, lower_conv_backward_input},
      {TENON_OP_GROUPED_CONV2D_BACKWARD_WEIGHT, lower_conv_backward_weight},
      {TENON_OP_PADDED_MAX_POOL, lower_max_pool},
      {TENON_OP_PADDED_MAX_POOL_BACKWARD, lower_max_pool_backward},
      {TENON_OP_RELU, lower_activation},
      {TENON_OP_RELU_BACKWARD, lower_activation_backward},
      {TENON_OP_TANH, lower_activation},
      {TENON_OP_TANH_BACKWARD, lower_activation_backward},
      {TENON_OP_GELU, lower_gelu},
      {TENON_OP_GELU_BACKWARD, lower_gelu_backward},
      {TENON_OP_DROPOUT, lower_dropout},
      {TENON_OP_DROPOUT2D, lower_dropout},
      {TENON_OP_CROSS_ENTROPY, lower_cross_entropy},
      {TENON_OP_CROSS_ENTROPY_BACKWARD, lower_cross_entropy_backward},
      {TENON_OP_SGD, lower_update},
      {TENON_OP_ADAM, lower_update},
      {TENON_OP_ADADELTA, lower_update},
      {TENON_OP_SUM_LOSS, lower_sum_loss},
      {TENON_OP_COUNT_CORRECT, lower_count_correct},
      {TENON_OP_ADVANCE, lower_advance},
      {TENON_OP_GATHER_AUGMENTED, lower_gather_augmented},
      {TENON_OP_AVG_POOL, lower_avg_pool},
      {TENON_OP_AVG_POOL_BACKWARD, lower_avg_pool_backward},
      {TENON_OP_BATCH_NORM, lower_batch_norm},
      {TENON_OP_BATCH_NORM_BACKWARD, lower_norm_backward},
      {TENON_OP_FIXED_NORM, lower_fixed_norm},
      {TENON_OP_FIXED_NORM_BACKWARD, lower_norm_backward},
      {TENON_OP_ADAMW, lower_update},
      {TENON_OP_SUM_SQUARES, lower_sum_squares},
      {TENON_OP_RNN, lower_rnn},
      {TENON_OP_RNN_BACKWARD, lower_rnn_backward},
      {TENON_OP_ATTENTION, lower_attention},
      {TENON_OP_ATTENTION_BACKWARD, lower_attention_backward},
      {TENON_OP_IOTA, lower_in_loop},
      {TENON_OP_RANDOM, lower_random},
      {TENON_OP_COPY, lower_in_loop},
      {TENON_OP_UNARY, lower_in_loop},
      {TENON_OP_BINARY, lower_in_loop},
      {TENON_OP_WHERE, lower_in_loop},
      {TENON_OP_REDUCE, lower_in_loop},
      {TENON_OP_MATMUL, lower_matmul},
      {TENON_OP_TAKE, lower_in_loop},
      {TENON_OP_SCATTER_ADD, lower_in_loop},
      {TENON_OP_FOLD, lower_in_loop},
  };
  const auto found = table.find(id);
  return found != table.end() ? found->second : nullptr;
}

Layout effective_layout(Tensor tensor, Layout layout) {
  return has_two_layouts(tensor) ? layout : Layout::kCanonical;
}

}  // namespace

bool is_known(uint32_t id) { return lowering_for(general_id(id)) != nullptr; }

Lowered lower(support::Ops ops, const Kernels& kernels, Memory& memory, bool fuse, Index threads) {
  Lowering ctx(ops, kernels, memory, fuse, threads);
  while (Op op = ctx.patterns.take_next()) {
    if (!is_known(op->id)) {
      throw support::Failure(TENON_UNSUPPORTED, name_of(*op) + " is not implemented");
    }
    lowering_for(op->id)(ctx, *op);
  }
  return std::move(ctx).finish();
}

std::string name_of(const tenon_op& op) {
  const std::string label = op.label;
  return label.empty() || label == op.name ? op.name : label + " " + op.name;
}

Slot Lowering::add_slot(Storage storage) {
  result_.slots.push_back(storage);
  written_.push_back(-1);
  return std::ssize(result_.slots) - 1;
}

Slot Lowering::slot_for(Tensor tensor, Layout layout) {
  const auto [entry, added] = tensors_[tensor].slots.try_emplace(layout);
  if (added) entry->second = temporary_like(tensor);
  if (added && !is_private(tensor) && layout == Layout::kCanonical) {
    result_.slots.back().fixed = static_cast<std::byte*>(tenon_data(tensor));
  }
  return entry->second;
}

Slot Lowering::input(Tensor tensor, Layout layout) {
  if (tensor == nullptr) return kNoSlot;
  layout = effective_layout(tensor, layout);
  if (!has_slot(tensor)) fuser.store(tensor);
  const Layout written = layout_of(tensor);
  const bool converted = tensors_[tensor].slots.contains(layout);
  const Slot slot = slot_for(tensor, layout);
  if (layout != written && !converted) convert(tensor, slot_for(tensor, written), slot, layout);
  return slot;
}

Slot Lowering::output(Tensor tensor, Layout layout) {
  if (tensor == nullptr) return kNoSlot;
  layout = effective_layout(tensor, layout);
  Copies& copies = tensors_[tensor];
  if (layout == Layout::kCanonical) {
    copies.slots.erase(Layout::kChannelsLast);
  } else if (tensor->buffer != nullptr) {
    pending_conversions_.push_back(tensor);
  }
  copies.written = layout;
  return slot_for(tensor, layout);
}

Layout Lowering::layout_of(Tensor tensor) const {
  const auto found = tensors_.find(tensor);
  return found != tensors_.end() ? found->second.written : fuser.natural_layout(tensor);
}

bool Lowering::is_only_planar(Tensor tensor) const {
  const auto found = tensors_.find(tensor);
  return found != tensors_.end() && has_two_layouts(tensor) &&
         !found->second.slots.contains(kImage);
}

void Lowering::convert(Tensor tensor, Slot from, Slot to, Layout layout) {
  const bool canonical = layout == Layout::kCanonical;
  const Index size = width_of(tensor);
  const Index columns = canonical ? tensor->shape[1] : size / tensor->shape[1];
  const Index rows = size / columns;
  Step step = Step::over_any_rows(canonical ? "to NCHW" : "to NHWC", rows_of(tensor), size / 2);
  const auto x = step.by_row<const float>(from);
  const auto y = step.by_row<float>(to);
  step.run = [=, transpose = kernels.transpose](const Task& task) {
    for (Index at = 0; at < task.rows * size; at += size) {
      transpose({task[x] + at, columns}, rows, columns, {task[y] + at, rows});
    }
  };
  append(std::move(step));
}

Slot Lowering::temporary(Index rows, Index row_elements) {
  return add_slot({rows, row_elements * Index{sizeof(float)}});
}

Slot Lowering::temporary_like(Tensor tensor) {
  return add_slot({rows_of(tensor), width_of(tensor) * bytes_of(element_of(tensor))});
}

Packed* Lowering::packed(Tensor tensor) {
  if (tensor == nullptr) return nullptr;
  std::shared_ptr<Packed>& copy = result_.packed[tensor];
  copy = memory_.packed(static_cast<float*>(tenon_data(tensor)), rows_of(tensor), width_of(tensor),
                        patterns.is_written(tensor) ? Access::kWrite : Access::kRead);
  return copy.get();
}

Position Lowering::reserve() {
  steps_.emplace_back();
  return std::ssize(steps_) - 1;
}

void Lowering::append(Step step) {
  const Position position = reserve();
  for (const Step::Use& use : step.uses) {
    if (use.writes) set_written(use.slot, position);
  }
  steps_.back().push_back(std::move(step));
}

void Lowering::emit(Step step, std::function<void(const Task&)> run) {
  step.run = std::move(run);
  append(std::move(step));
  last_emitted_ = std::ssize(steps_) - 1;
  for (Tensor tensor : std::exchange(pending_conversions_, {})) {
    convert(tensor, slot_for(tensor, Layout::kChannelsLast), slot_for(tensor, Layout::kCanonical),
            Layout::kCanonical);
  }
}

Note* Lowering::note(const tenon_op& op, const std::string& text) {
  return note(name_of(op), text);
}

Note* Lowering::note(const std::string& name, const std::string& text) {
  Note& added = result_.notes.emplace_back();
  added.text = name + ": " + text;
  return &added;
}

Lowered Lowering::finish() && {
  fuser.finish();
  for (std::vector<Step>& steps : steps_) {
    std::move(steps.begin(), steps.end(), std::back_inserter(result_.steps));
  }
  return std::move(result_);
}

}  // namespace tenon::cpu
