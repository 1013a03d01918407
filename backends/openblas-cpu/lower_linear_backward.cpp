// Lowers the backward pass of linear layers, and the updates of packed weights. Where it can, it
// fuses the update into the weight's gradient.
#include <algorithm>

#include "lowering.hpp"
#include "tiling.hpp"
#include "weight_gradient.hpp"

namespace tenon::cpu {
namespace {

// dbias = the sum of the rows of dy. dy is stored in panels, or row-major if `plain` is set.
void emit_bias_gradient(Lowering& ctx, const tenon_op& op, Slot dy_slot, const Panels& shape,
                        bool plain) {
  Tensor dbias_tensor = args_of<tenon_linear_backward_weight_args>(op).dbias;
  if (dbias_tensor == nullptr) return;
  constexpr Index kPanelsPerTask = 8;
  Step step = Step::in_tasks(name_of(op) + " (bias)", ceil_div(shape.count(), kPanelsPerTask));
  const auto dy = step.all_rows<const float>(dy_slot);
  const auto dbias = step.all_rows<float>(ctx.output(dbias_tensor));
  ctx.emit(std::move(step), [=, add_rows = ctx.kernels.add_rows](const Task& task) {
    const Index end = std::min(shape.count(), (task.index + 1) * kPanelsPerTask);
    for (Index panel = task.index * kPanelsPerTask; panel < end; ++panel) {
      const Index first = panel * shape.width;
      std::fill_n(task[dbias] + first, shape.columns_in(panel), 0.0F);
      add_rows(plain ? Rows<const float>{task[dy] + first, shape.columns}
                     : Rows<const float>{task[dy] + shape.offset(panel), shape.pitch(panel)},
               shape.rows, shape.columns_in(panel), task[dbias] + first);
    }
  });
}

float* panels_of(const Packed* tensor) { return tensor != nullptr ? tensor->panels() : nullptr; }

// Declares that `step` writes the weight of an update, and returns the panels of the weight and its
// moments.
Parameters declare_panels(Lowering& ctx, const tenon_op& update, Step& step) {
  const UpdateOperands operands = operands_of(update);
  step.all_rows<float>(ctx.in_place(operands.weight));
  return {panels_of(ctx.packed(operands.weight)), panels_of(ctx.packed(operands.first)),
          panels_of(ctx.packed(operands.second))};
}

// dy, packed into panels. Each row has a flag that says whether the row and the weights are all
// finite. The weights' flag is copied here, because a fused update may clear it while other tasks
// still need its old value.
struct PackedGradient {
  Slot panels;
  Slot finite;
};

PackedGradient emit_pack_gradient(Lowering& ctx, Tensor tensor, const Panels& shape,
                                  Tensor weight) {
  const PackedGradient packed_dy = {ctx.temporary(1, shape.size()), ctx.temporary(shape.rows, 1)};
  Step step = Step::over_any_rows("to panels", shape.rows, 20 + shape.columns / 4);
  step.all_rows<const float>(ctx.input(weight));
  const Packed* weights = ctx.packed(weight);
  const auto dy = step.by_row<const float>(ctx.input(tensor));
  const auto panels = step.all_rows<float>(packed_dy.panels);
  const auto finite = step.by_row<int32_t>(packed_dy.finite);
  ctx.emit(std::move(step), [=, pack_row = ctx.kernels.pack_row](const Task& task) {
    for (Index row = 0; row < task.rows; ++row) {
      const float* from = task[dy] + row * shape.columns;
      task[finite][row] = pack_row(from, shape, task.first + row, task[panels]) &&
                          (weights == nullptr || weights->finite);
    }
  });
  return packed_dy;
}

// The gradients of one layer that are lowered together. Each op may be null.
struct LinearGradients {
  LinearGradients(Lowering& ctx, Op input_op, Op weight_op)
      : op(weight_op != nullptr ? *weight_op : *input_op),
        input_grad(input_op),
        weight_grad(weight_op),
        update(weight_op != nullptr ? ctx.patterns.take_update(*weight_op, input_op) : nullptr),
        by_input(args_or_none<tenon_linear_backward_input_args>(input_op)),
        by_weight(args_or_none<tenon_linear_backward_weight_args>(weight_op)),
        dy(weight_op != nullptr ? by_weight.dy : by_input.dy),
        weight(update != nullptr ? operands_of(*update).weight : by_input.weight),
        batch(rows_of(dy)),
        shape(ctx.kernels.panels(width_of(weight_op != nullptr ? by_weight.x : by_input.dx),
                                 width_of(dy))) {}

  [[nodiscard]] std::string fate() const {
    return update != nullptr ? std::string("fused with ") + update->name : "in panels";
  }

  [[nodiscard]] LinearGradients without_dx() const {
    LinearGradients rest = *this;
    rest.input_grad = nullptr;
    rest.by_input = {};
    return rest;
  }

  const tenon_op& op;  // names the steps
  Op input_grad;
  Op weight_grad;
  Op update;
  tenon_linear_backward_input_args by_input;
  tenon_linear_backward_weight_args by_weight;
  Tensor dy;
  Tensor weight;  // null if neither dx nor an update needs it
  Index batch;
  Panels shape;
};

// Declares that `step` updates the weight or writes its gradient.
std::function<GradientUse(const Task&)> declare_use(Lowering& ctx, const LinearGradients& layer,
                                                    Step& step) {
  if (layer.update != nullptr) {
    return [parameters = declare_panels(ctx, *layer.update, step),
            constants = update_constants(ctx, *layer.update, step)](const Task& task) {
      return GradientUse{.parameters = parameters, .update = constants(task)};
    };
  }
  return [weights = panels_of(ctx.packed(layer.weight)),
          dweight = step.all_rows<float>(ctx.output(layer.by_weight.dweight))](const Task& task) {
    return GradientUse{.parameters = {.weight = weights}, .dweight = task[dweight]};
  };
}

// ---- In one step, which skips zeros ----

void emit_backward_by_inputs(Lowering& ctx, const LinearGradients& layer) {
  const tenon_op& op = layer.op;
  const bool both = layer.input_grad != nullptr && layer.weight_grad != nullptr;
  const bool relu_mask =
      both && ctx.patterns.ignored_where_zero(layer.by_weight.x, layer.by_input.dx);
  const std::string text = layer.fate() + (both ? ", with the input's gradient" : "");
  Note* note = ctx.note(op, relu_mask ? text + ", which is needed only at non-zeros" : text);

  const Index batch = layer.batch;
  const Panels shape = layer.shape;
  const Panels dy_shape = ctx.kernels.panels(batch, shape.columns);
  const PackedGradient packed_dy = emit_pack_gradient(ctx, layer.dy, dy_shape, layer.weight);

  // A task is a few groups of inputs. Without dx, threads that are left over share their panels.
  constexpr Index kGroup = LinearBackward::kGroup;
  const Index max_groups = batch == 1 ? 64 : 8;  // one row stores no gradient
  const Index cycles = 2 * gemm_cycles(ctx, batch, shape.rows, shape.columns);
  const Index threads = std::min(ctx.threads, tasks_worth(cycles));
  const Index groups = ceil_div(shape.rows, kGroup);
  // With a few tasks each, the threads make up for one that is slow.
  constexpr Index kTasksEach = 4;
  constexpr Index kMinGroups = 3;
  const Index to_balance =
      batch > kFewRows ? std::min(kTasksEach * threads, groups / kMinGroups) : 1;
  const Index bands =
      std::min(groups, round_up(std::max(ceil_div(groups, max_groups), to_balance), threads));
  const Index shares =
      layer.input_grad != nullptr ? 1 : std::min(shape.count(), ceil_div(threads, bands));
  Step step = Step::in_tasks(name_of(op), bands * shares, cycles);
  step.workspace = Workspace::size_of<LinearBackward::Scratch>(shape, max_groups * kGroup, batch,
                                                               layer.input_grad != nullptr);
  step.all_rows<const float>(ctx.input(layer.weight));
  Packed* weights = ctx.packed(layer.weight);
  const auto x = step.all_rows<const float>(ctx.input(layer.by_weight.x));
  const auto dy = step.all_rows<const float>(packed_dy.panels);
  const auto finite = step.all_rows<const int32_t>(packed_dy.finite);
  const auto use = declare_use(ctx, layer, step);
  const auto dx = step.all_rows<float>(ctx.output(layer.by_input.dx));
  ctx.emit(std::move(step), [=, backward = ctx.kernels.linear_backward](const Task& task) {
    const Range band = part_of(groups, task.index / shares, bands);
    const LinearBackward job = {
        .shape = shape,
        .use = use(task),
        .finite = std::count(task[finite], task[finite] + batch, 0) == 0,
        .inputs = {band.first * kGroup, std::min(band.end * kGroup, shape.rows)},
        .panels = part_of(shape.count(), task.index % shares, shares),
        .batch = batch,
        .x = task[x],
        .dy = task[dy],
        .dx = task[dx],
        .relu_mask = relu_mask};
    bool still_finite = true;
    note->count(backward(job, task.workspace, still_finite), task);
    if (!still_finite) weights->finite = false;
  });
  if (layer.weight_grad != nullptr) emit_bias_gradient(ctx, op, packed_dy.panels, dy_shape, false);
}

// ---- In a step for each gradient, densely ----

// Copies the weights into the panels of [outputs, inputs].
Slot emit_transposed_weights(Lowering& ctx, const LinearGradients& layer) {
  const Panels from = layer.shape;
  const Panels to = ctx.kernels.panels(from.columns, from.rows);
  const Slot slot = ctx.temporary(1, to.size());
  const Index blocks = from.count() * to.count();
  Step step = Step::in_tasks(name_of(*layer.input_grad) + " (transpose)",
                             std::min({blocks, ctx.threads, tasks_worth(to.size())}), to.size());
  step.timing = Step::Timing::kLate;
  step.all_rows<const float>(ctx.input(layer.weight));
  const Packed* weights = ctx.packed(layer.weight);
  const auto copy = step.all_rows<float>(slot);
  ctx.emit(std::move(step), [=, transpose = ctx.kernels.transpose](const Task& task) {
    const Range own = part_of(blocks, task.index, task.count);
    for (Index block = own.first; block < own.end; ++block) {
      const Index outputs = block / to.count();
      const Index inputs = block % to.count();
      transpose({weights->panels() + from.offset(outputs, inputs * to.width), from.pitch(outputs)},
                to.columns_in(inputs), from.columns_in(outputs),
                {task[copy] + to.offset(inputs, outputs * from.width), to.pitch(inputs)});
    }
  });
  return slot;
}

void emit_input_gradient_by_rows(Lowering& ctx, const LinearGradients& layer) {
  ctx.note(*layer.input_grad, "by rows");
  const Panels shape = ctx.kernels.panels(layer.shape.columns, layer.shape.rows);
  Step step = product_over_rows(ctx, *layer.input_grad, layer.batch, shape);
  const auto weights = step.all_rows<const float>(emit_transposed_weights(ctx, layer));
  const auto dy = step.by_row<const float>(ctx.input(layer.dy));
  const auto dx = step.by_row<float>(ctx.output(layer.by_input.dx));
  ctx.emit(std::move(step), [=, multiply = ctx.kernels.linear_rows](const Task& task) {
    multiply({.shape = shape,
              .weights = task[weights],
              .rows = task.rows,
              .x = task[dy],
              .y = task[dx],
              .panels = Part(task.part).take_rest(shape.count())});
  });
}

// A shard must have enough rows to outweigh its partial result.
Index shards_of_batch(Index batch, const Panels& shape) {
  constexpr Index kMinRows = 1024;  // in each of more than two
  const Index partial_rows = ceil_div(shape.size(), shape.rows + shape.columns);
  Index shards = batch >= std::max<Index>(6 * partial_rows, 64) ? 2 : 1;
  while (shards < 16 && batch / shards >= 2 * std::max(8 * partial_rows, kMinRows)) shards *= 2;
  return shards;
}

void emit_weight_gradient_in_tiles(Lowering& ctx, const LinearGradients& layer, Index shards) {
  ctx.note(*layer.weight_grad, "in tiles, " + layer.fate());
  const Panels shape = layer.shape;
  const WeightGradient product = {
      .name = name_of(*layer.weight_grad),
      .inputs = shape.rows,
      .has_bias = layer.by_weight.dbias != nullptr,
      .x = ctx.input(layer.by_weight.x),
      .dy = ctx.input(layer.dy),
      .layout = {shape.columns, shape.width, shape.width, shape.columns},
      .samples = layer.batch,
      .shards = shards};
  emit_weight_gradient(ctx, product, [&](Step& step) -> GradientConsumer {
    Packed* weights = ctx.packed(layer.weight);
    const auto use = declare_use(ctx, layer, step);
    const auto dbias = step.all_rows<float>(ctx.output(layer.by_weight.dbias));
    return [=, apply = ctx.kernels.use_gradient](const Task& task, const GradientBlock& block) {
      if (!apply(use(task), shape, block.panel, block.inputs, block.sums.data)) {
        weights->finite = false;
      }
      if (!block.has_bias) return;
      std::copy_n(block.sums[block.inputs.size()], shape.columns_in(block.panel),
                  task[dbias] + block.panel * shape.width);
    };
  });
}

void emit_packed_backward(Lowering& ctx, const LinearGradients& layer) {
  if (!runs_by_rows(ctx, layer.by_weight.x, layer.batch, layer.shape)) {
    return emit_backward_by_inputs(ctx, layer);
  }
  if (layer.input_grad != nullptr) emit_input_gradient_by_rows(ctx, layer);
  if (layer.weight_grad == nullptr) return;
  // By inputs, the update's operands are fetched during the products. But a task then transposes
  // all the rows of its inputs at once, and those must fit in the L2 cache.
  constexpr Index kMaxRows = 2048;
  const Index shards = shards_of_batch(layer.batch, layer.shape);
  if (shards > 1 || layer.batch > kMaxRows) {
    return emit_weight_gradient_in_tiles(ctx, layer, shards);
  }
  emit_backward_by_inputs(ctx, layer.without_dx());
}

}  // namespace

void lower_linear_backward_input(Lowering& ctx, const tenon_op& op) {
  const auto& args = args_of<tenon_linear_backward_input_args>(op);
  if (is_packed(ctx, args.weight)) {
    return emit_packed_backward(ctx, {ctx, &op, ctx.patterns.take_linear_backward_weight(op)});
  }
  emit_blas(ctx, op, {args.dy, false}, {args.weight, false}, nullptr, args.dx);
}

void lower_linear_backward_weight(Lowering& ctx, const tenon_op& op) {
  if (has_gemm_kernels(ctx)) return emit_packed_backward(ctx, {ctx, nullptr, &op});
  const auto& args = args_of<tenon_linear_backward_weight_args>(op);
  emit_blas(ctx, op, {args.dy, true}, {args.x, false}, nullptr, args.dweight);
  emit_bias_gradient(ctx, op, ctx.input(args.dy),
                     ctx.kernels.panels(rows_of(args.dy), width_of(args.dy)), true);
}

void lower_packed_update(Lowering& ctx, const tenon_op& op) {
  constexpr Index kInputs = 128;  // rows of one panel in each task
  const UpdateOperands operands = operands_of(op);
  const Panels shape = ctx.kernels.panels(width_of(operands.weight), rows_of(operands.weight));
  const Index chunks = ceil_div(shape.rows, kInputs);
  ctx.note(op, "on packed weights");
  Step step = Step::in_tasks(name_of(op), shape.count() * chunks, shape.size());
  step.workspace = kInputs * shape.width + kLine;
  const auto constants = update_constants(ctx, op, step);
  const auto gradient = step.all_rows<const float>(ctx.input(operands.gradient));
  const Parameters parameters = declare_panels(ctx, op, step);
  Packed* weights = ctx.packed(operands.weight);
  ctx.emit(std::move(step), [=, &kernels = ctx.kernels](const Task& task) {
    const Index panel = task.index / chunks;
    const Index first = task.index % chunks * kInputs;
    const Index inputs = std::min(kInputs, shape.rows - first);
    const Index pitch = shape.pitch(panel);
    float* transposed = Workspace(task.workspace).take(inputs * pitch);
    if (shape.columns_in(panel) < pitch) std::fill_n(transposed, inputs * pitch, 0.0F);
    kernels.transpose({task[gradient] + panel * shape.width * shape.rows + first, shape.rows},
                      shape.columns_in(panel), inputs, {transposed, pitch});
    const Parameters chunk = parameters.from(shape.offset(panel, first));
    if (!kernels.update(constants(task), chunk, transposed, inputs * pitch))
      weights->finite = false;
  });
}

}  // namespace tenon::cpu
