// Lowers the primitives of a layer norm to one row step in each direction.
#include <algorithm>
#include <array>

#include "lower_image.hpp"

namespace tenon::cpu {
namespace {

// A tensor as the norm's [rows, columns], which need not be its own rows.
template <class T>
class NormRows {
 public:
  NormRows(const Lowering& ctx, Step& step, Slot slot, Index columns)
      : ref_(step.declare<T>(slot, slot != kNoSlot && ctx.storage(slot).rows == step.rows)),
        columns_(columns) {}

  T* of(const Task& task) const {
    return offset_or_null(task[ref_], ref_.by_row ? 0 : task.first * columns_);
  }

 private:
  Ref<T> ref_;
  Index columns_;
};

std::string step_name(const LayerNorm& norm, const std::string& pass) {
  const std::string label = norm.forward[0]->label;
  return label.empty() ? pass : label + " " + pass;
}

void emit_layer_norm(Lowering& ctx, const LayerNorm& norm, Slot statistics_slot) {
  const Index columns = norm.columns;
  Step step = Step::over_any_rows(step_name(norm, "layer_norm"), norm.rows, 40 + columns);
  ctx.note(step.name, std::to_string(norm.forward.size()) + " primitives in one kernel");
  const NormRows<const float> x(ctx, step, ctx.input(norm.x), columns);
  const auto weight = step.all_rows<const float>(ctx.input(norm.weight));
  const auto bias = step.all_rows<const float>(ctx.input(norm.bias));
  const auto statistics = step.by_row<RowStatistics>(statistics_slot);
  const NormRows<float> y(ctx, step, ctx.output(norm.y), columns);
  ctx.emit(std::move(step), [=, eps = static_cast<float>(norm.eps),
                             normalize = ctx.kernels.layer_norm](const Task& task) {
    normalize({.rows = task.rows,
               .columns = columns,
               .eps = eps,
               .x = x.of(task),
               .weight = task[weight],
               .bias = task[bias],
               .statistics = task[statistics],
               .y = y.of(task)});
  });
}

void emit_norm_parameter_gradients(Lowering& ctx, const LayerNorm& norm,
                                   const PartialGradients& partial) {
  Step step = Step::in_tasks(step_name(norm, "layer_norm_backward (sum)"), 2, 8 * norm.columns);
  const auto partials = step.all_rows<const float>(partial.slot);
  const std::array gradients = {step.all_rows<float>(ctx.output(norm.dweight)),
                                step.all_rows<float>(ctx.output(norm.dbias))};
  ctx.emit(std::move(step),
           [=, columns = norm.columns, add = ctx.kernels.add_rows](const Task& task) {
             float* sums = task[gradients[task.index]];
             std::fill_n(sums, columns, 0.0F);
             add(partial.rows(task[partials]).right(task.index * round_up(columns, kLine)),
                 PartialGradients::count(task[partials]), columns, sums);
           });
}

void emit_layer_norm_backward(Lowering& ctx, const LayerNorm& norm, Slot statistics_slot) {
  Op sum = ctx.patterns.take_residual_sum(norm.dx);
  Tensor other = sum != nullptr ? sum->reads[sum->reads[0] == norm.dx ? 1 : 0] : nullptr;
  const Index columns = norm.columns;
  const Index pitch = round_up(columns, kLine);
  Step step = Step::over_rows(step_name(norm, "layer_norm_backward"), norm.rows, 40 + 2 * columns);
  ctx.note(step.name, std::to_string(norm.backward.size()) + " primitives in one kernel" +
                          (sum != nullptr ? ", with the residual sum" : ""));
  const PartialGradients partial(ctx, step, 2 * pitch, step.tasks);
  const NormRows<const float> x(ctx, step, ctx.input(norm.x), columns);
  const NormRows<const float> dy(ctx, step, ctx.input(norm.dy), columns);
  const NormRows<const float> residual(ctx, step, ctx.input(other), columns);
  const auto weight = step.all_rows<const float>(ctx.input(norm.weight));
  const auto statistics = step.by_row<const RowStatistics>(statistics_slot);
  const auto partials = step.all_rows<float>(partial.slot);
  const NormRows<float> dx(ctx, step, ctx.output(sum != nullptr ? sum->writes[0] : norm.dx),
                           columns);
  ctx.emit(std::move(step), [=, backward = ctx.kernels.layer_norm_backward](const Task& task) {
    float* sums = partial.of(task, partials);
    if (task.first_call) std::fill_n(sums, 2 * pitch, 0.0F);
    backward({.rows = task.rows,
              .columns = columns,
              .x = x.of(task),
              .weight = task[weight],
              .statistics = task[statistics],
              .dy = dy.of(task),
              .residual = residual.of(task),
              .dx = dx.of(task),
              .dweight = sums,
              .dbias = sums + pitch});
  });
  emit_norm_parameter_gradients(ctx, norm, partial);
}

}  // namespace

bool lower_layer_norm(Lowering& ctx, const tenon_op& op) {
  if (const auto found = ctx.kept_norms.find(&op); found != ctx.kept_norms.end()) {
    const auto& [norm, statistics] = *found->second;
    for (Op each : norm.backward) ctx.patterns.take(each);
    emit_layer_norm_backward(ctx, norm, statistics);
    return true;
  }
  // A loop needs no change of layout, and shares a long row among threads.
  constexpr Index kMaxColumns = 16 << 10;
  const std::optional<LayerNorm> norm = ctx.patterns.find_layer_norm(op);
  if (!norm || norm->columns > kMaxColumns || ctx.layout_of(norm->x) == kImage) return false;
  const auto kept = std::make_shared<KeptNorm>(KeptNorm{*norm, ctx.temporary(norm->rows, 2)});
  for (Op each : norm->forward) ctx.patterns.take(each);
  for (Op each : norm->backward) ctx.kept_norms[each] = kept;
  emit_layer_norm(ctx, *norm, kept->statistics);
  return true;
}

}  // namespace tenon::cpu
