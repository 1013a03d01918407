// Lowers the forward pass of linear layers. If no other kind of op reads a layer's weight, the
// layer runs on packed weights: by rows, or else by panels, where it skips zeros. Other layers run
// on OpenBLAS.
#include <algorithm>

#include "lowering.hpp"
#include "tiling.hpp"

namespace tenon::cpu {
namespace {

// The slots of a Nonzeros, or kNoSlot for an input that has no zeros to speak of.
struct Lists {
  Index pitch;
  Index starts_pitch;
  Slot values;
  Slot positions;
  Slot span_starts;
  Slot backgrounds;
};

Lists emit_lists(Lowering& ctx, Tensor tensor, const Spans& spans, Index band_rows) {
  if (!ctx.patterns.may_be_sparse(tensor)) return {0, 0, kNoSlot, kNoSlot, kNoSlot, kNoSlot};
  const Index rows = rows_of(tensor);
  const Index columns = width_of(tensor);
  const Index pitch = round_up(columns + kLine, kLine) | kLine;
  const Index starts_pitch = spans.count + 1;
  const Lists lists = {pitch,
                       starts_pitch,
                       ctx.temporary(rows, pitch),
                       ctx.temporary(rows, pitch),
                       ctx.temporary(rows, starts_pitch),
                       rows > kFewRows ? ctx.temporary(rows, 1) : kNoSlot};
  Step step = Step::over_any_rows("list non-zeros", rows, 20 + columns / 2);
  const auto x = step.by_row<const float>(ctx.input(tensor));
  const auto values = step.by_row<float>(lists.values);
  const auto positions = step.by_row<int32_t>(lists.positions);
  const auto span_starts = step.by_row<int32_t>(lists.span_starts);
  const auto backgrounds = step.by_row<float>(lists.backgrounds);
  ctx.emit(std::move(step), [=, list = ctx.kernels.list_nonzeros](const Task& task) {
    for (Index row = 0, end = 0; row < task.rows; row = end) {
      end = std::min(task.rows, round_up(task.first + row + 1, band_rows) - task.first);
      list(task[x], {row, end}, spans,
           {{task[values], pitch},
            {task[positions], pitch},
            {task[span_starts], starts_pitch},
            task[backgrounds]});
    }
  });
  return lists;
}

// The products of the parts of the inputs: [part, batch, pitch].
struct PartialSums {
  Index parts;
  Index pitch;
  Slot slot;
};

void emit_result(Lowering& ctx, const tenon_op& op, Op relu, const PartialSums& partial) {
  const auto& args = args_of<tenon_linear_args>(op);
  Tensor result = relu != nullptr ? args_of<tenon_activation_args>(*relu).y : args.y;
  const Index batch = rows_of(result);
  const Index columns = width_of(result);
  Step step = Step::over_any_rows(name_of(op) + " (bias)", batch, 20 + partial.parts * columns / 4);
  const auto sums = step.all_rows<const float>(partial.slot);
  const auto bias = step.all_rows<const float>(ctx.input(args.bias));
  const auto y = step.by_row<float>(ctx.output(result));
  ctx.emit(std::move(step), [=, finish = ctx.kernels.linear_result](const Task& task) {
    finish({.rows = task.rows,
            .columns = columns,
            .sums = {task[sums] + task.first * partial.pitch, partial.pitch},
            .parts = partial.parts,
            .part_size = batch * partial.pitch,
            .bias = task[bias],
            .relu = relu != nullptr,
            .y = task[y]});
  });
}

constexpr Index kTargetTasks = 8;
constexpr Index kMaxBandRows = 128;
constexpr Index kSmallWeights = 32 << 10;
constexpr Index kBeyondL2 = 256 << 10;

// Large weights are split along the inputs (split-K), as they are in the backward pass. So a thread
// reads the weights that it has updated, and only the partial sums pass between caches. More parts
// also make up for too few panels.
Index parts_of_inputs(const Panels& shape, Index batch) {
  constexpr Index kMinInputs = 64;
  if (shape.size() < kSmallWeights) return 1;
  const Index tasks = shape.count() * ceil_div(batch, kMaxBandRows);
  Index parts = 1;
  for (; parts < kTargetTasks && shape.rows / parts >= 2 * kMinInputs; parts *= 2) {
    const bool saves_traffic = shape.rows / parts >= (parts == 1 ? 1 : 16) * batch;
    if (!saves_traffic && parts * tasks >= kTargetTasks) break;
  }
  return parts;
}

void emit_forward_by_panels(Lowering& ctx, const tenon_op& op, Op relu) {
  const auto& args = args_of<tenon_linear_args>(op);
  Note* note = ctx.note(op, relu != nullptr ? "packed weights, with ReLU" : "packed weights");
  const Index batch = rows_of(args.x);
  const Panels shape = ctx.kernels.panels(width_of(args.x), rows_of(args.weight));

  // A task is a band of rows in one part of a panel. Small weights get more bands.
  constexpr Index kMinBandRows = 16;
  const Index panels = shape.count();
  const Index min_bands = ceil_div(batch, kMaxBandRows);
  const Index parts = parts_of_inputs(shape, batch);
  const Spans spans(shape.rows, parts, shape.lanes);
  const Index wanted = std::min(ceil_div(kTargetTasks, panels * parts), batch / kMinBandRows);
  const Index height = ceil_div(batch, std::max(wanted, min_bands));
  const Index bands = ceil_div(batch, height);
  const Lists lists = emit_lists(ctx, args.x, spans, height);
  // Threads that are left over share a band. It has one path, so that changes no result.
  constexpr Index kMinRows = 6;
  const Index cycles = gemm_cycles(ctx, batch, shape.rows, shape.columns);
  const Index threads = std::min(ctx.threads, tasks_worth(cycles));
  const Index shares =
      std::min(ceil_div(threads, parts * panels * bands), ceil_div(height, kMinRows));

  const Index pitch = round_up(shape.columns, kLine) | kLine;
  const Slot slot = ctx.temporary(parts, batch * pitch);
  Step step = Step::in_tasks(name_of(op), parts * panels * bands * shares, cycles);
  step.all_rows<const float>(ctx.input(args.weight));
  const Packed* weights = ctx.packed(args.weight);
  const auto x = step.all_rows<const float>(ctx.input(args.x));
  const auto values = step.all_rows<const float>(lists.values);
  const auto positions = step.all_rows<const int32_t>(lists.positions);
  const auto span_starts = step.all_rows<const int32_t>(lists.span_starts);
  const auto backgrounds = step.all_rows<const float>(lists.backgrounds);
  const auto sums = step.all_rows<float>(slot);
  ctx.emit(std::move(step), [=, forward = ctx.kernels.linear_forward](const Task& task) {
    const Index index = task.index / shares;
    const Index panel = index % panels;
    const Index row = index / panels % bands * height;
    const Index part = index / bands / panels;
    const Range band = {row, std::min(row + height, batch)};
    const Range share = part_of(band.size(), task.index % shares, shares);
    if (share.size() == 0) return;
    const Path path =
        forward({.shape = shape,
                 .weights = weights->panels(),
                 .finite = weights->finite,
                 .panel = panel,
                 .spans = spans,
                 .first_span = spans.count * part / parts,
                 .end_span = spans.count * (part + 1) / parts,
                 .band = band,
                 .rows = {row + share.first, row + share.end},
                 .x = task[x],
                 .nonzeros = {{task[values], lists.pitch},
                              {task[positions], lists.pitch},
                              {task[span_starts], lists.starts_pitch},
                              task[backgrounds]},
                 .sums = {task[sums] + part * batch * pitch + panel * shape.width, pitch}});
    note->count(path, task);
  });
  emit_result(ctx, op, relu, {parts, pitch, slot});
}

void emit_forward_by_rows(Lowering& ctx, const tenon_op& op, Op relu, const Panels& shape) {
  const auto& args = args_of<tenon_linear_args>(op);
  ctx.note(op, relu != nullptr ? "by rows, with ReLU" : "by rows");
  Step step = product_over_rows(ctx, op, rows_of(args.x), shape);
  step.all_rows<const float>(ctx.input(args.weight));
  const Packed* weights = ctx.packed(args.weight);
  const auto bias = step.all_rows<const float>(ctx.input(args.bias));
  const auto x = step.by_row<const float>(ctx.input(args.x));
  const auto y = step.by_row<float>(
      ctx.output(relu != nullptr ? args_of<tenon_activation_args>(*relu).y : args.y));
  ctx.emit(std::move(step), [=, multiply = ctx.kernels.linear_rows](const Task& task) {
    multiply({.shape = shape,
              .weights = weights->panels(),
              .bias = task[bias],
              .relu = relu != nullptr,
              .rows = task.rows,
              .x = task[x],
              .y = task[y],
              .panels = Part(task.part).take_rest(shape.count())});
  });
}

}  // namespace

// By rows, each task reads all the weights, which takes many rows to pay for unless they are few. A
// layer that is tiny, has few outputs, or is small with few inputs, gains less from its zeros than
// from sharing its neighbours' phase.
bool runs_by_rows(const Lowering& ctx, Tensor x, Index batch, const Panels& weights) {
  constexpr Index kTinyProduct = 2048;  // multiplications
  constexpr Index kSomeRows = 16;
  constexpr Index kManyRows = 192;
  constexpr Index kFewInputs = 128;
  if (batch * weights.size() <= kTinyProduct) return true;
  const bool small = weights.size() <= kSmallWeights && batch >= kSomeRows;
  const bool narrow = weights.columns <= kLine && weights.size() <= kBeyondL2 && batch >= kSomeRows;
  if (narrow || (small && weights.rows <= kFewInputs)) return true;
  return (small || batch >= kManyRows) && (x == nullptr || !ctx.patterns.may_be_sparse(x));
}

Step product_over_rows(const Lowering& ctx, const tenon_op& op, Index batch,
                       const Panels& weights) {
  Step step = Step::over_any_rows(name_of(op), batch, 20 + weights.size() / ctx.kernels.lanes / 2);
  Index rows = weights.size() <= kSmallWeights ? 12 : 48;
  if (weights.size() > kBeyondL2) rows = 96;
  // As many more as cut the batch evenly among a power of two of tasks.
  step.rows_at_once = ceil_div(batch, Part::ways(batch / rows));
  step.parts = Part::ways(weights.count());
  return step;
}

void lower_linear(Lowering& ctx, const tenon_op& op) {
  const auto& args = args_of<tenon_linear_args>(op);
  if (!is_packed(ctx, args.weight)) {
    return emit_blas(ctx, op, {args.x, false}, {args.weight, true}, args.bias, args.y);
  }
  Op relu = ctx.patterns.take_only_reader(args.y, TENON_OP_RELU);
  const Panels shape = ctx.kernels.panels(width_of(args.x), rows_of(args.weight));
  if (runs_by_rows(ctx, args.x, rows_of(args.x), shape)) {
    return emit_forward_by_rows(ctx, op, relu, shape);
  }
  emit_forward_by_panels(ctx, op, relu);
}

}  // namespace tenon::cpu
