// Ops that take a batch a row at a time and have no weights: data, activations and dropout.
#include <tenon/random.h>

#include <algorithm>
#include <cstdlib>

#include "lowering.hpp"

namespace tenon::cpu {
namespace {

// Finds the row of the data set that a row of the batch takes.
struct SourceRows {
  template <class Args>
  SourceRows(Lowering& ctx, const Args& args, Step& step)
      : order(step.all_rows<const int32_t>(ctx.input(args.order))),
        cursor(step.all_rows<const int64_t>(ctx.input(args.cursor))),
        first_row(args.first_row) {}

  [[nodiscard]] Index of(const Task& task, Index row) const {
    const Index position = *task[cursor] + first_row + task.first + row;
    return order.slot != kNoSlot ? task[order][position] : position;
  }

  Ref<const int32_t> order;
  Ref<const int64_t> cursor;
  Index first_row;
};

template <class Element>
using Convert = void (*)(const Element* x, Index count, float scale, float shift, float* y);
template <class Element>
using ConvertEach = void (*)(const Element* x, Index count, const float* scale, const float* shift,
                             float* y);

// `make` may declare more slots for the step. It returns the function that fills one row of the
// batch from a sample: fill(task, row, sample, scales, shifts, y).
template <class Element, class Args, class Make>
void emit_gather(Lowering& ctx, const tenon_op& op, const Args& args, const Make& make) {
  const Index batch = rows_of(args.y);
  const Index width = width_of(args.y);
  Step step = Step::over_any_rows(name_of(op), batch, 200 + width / 4);
  const auto fill = make(step);
  const SourceRows rows(ctx, args, step);
  const auto source = step.all_rows<const Element>(ctx.input(args.source));
  const auto scale = step.all_rows<const float>(ctx.input(args.scale));
  const auto shift = step.all_rows<const float>(ctx.input(args.shift));
  const auto y = step.by_row<float>(ctx.output(args.y));
  constexpr Index kStride = kLineBytes / sizeof(Element);
  const Index fetched = std::min(width, 64 * kStride);
  constexpr Index kAhead = 2;
  ctx.emit(std::move(step), [=](const Task& task) {
    for (Index row = 0; row < task.rows; ++row) {
      // A shuffled row comes from main memory, so it is prefetched.
      if (task.first + row + kAhead < batch) {
        const Element* next = task[source] + rows.of(task, row + kAhead) * width;
        for (Index i = 0; i < fetched; i += kStride) __builtin_prefetch(next + i, 0, 2);
        __builtin_prefetch(next + fetched - 1, 0, 2);
      }
      fill(task, row, task[source] + rows.of(task, row) * width, task[scale], task[shift],
           task[y] + row * width);
    }
  });
}

template <class Element>
void emit_plain_gather(Lowering& ctx, const tenon_op& op, Convert<Element> convert,
                       ConvertEach<Element> convert_each) {
  const auto& args = args_of<tenon_gather_args>(op);
  const Index channels = args.y->shape[1];
  const Index plane = width_of(args.y) / channels;
  emit_gather<Element>(ctx, op, args, [&](Step&) {
    return [=](const Task&, Index, const Element* x, const float* scale, const float* shift,
               float* y) {
      if (plane == 1) return convert_each(x, channels, scale, shift, y);
      for (Index c = 0; c < channels; ++c) {
        convert(x + c * plane, plane, scale[c], shift[c], y + c * plane);
      }
    };
  });
}

// The random shift and flip of one sample.
struct Augmentation {
  Augmentation(const tenon_gather_augmented_args& args, int64_t step, Index row) {
    uint32_t words[4] = {0, static_cast<uint32_t>(args.first_row + row),
                         static_cast<uint32_t>(step), static_cast<uint32_t>(args.stream)};
    tenon_philox(args.seed, words);
    const auto uniform = [](uint64_t word, Index max_shift) {
      return static_cast<Index>(word * (2 * max_shift + 1) >> 32U) - max_shift;
    };
    down = uniform(words[0], args.reach_h);
    right = uniform(words[1], args.reach_w);
    flip = args.flip != 0 && words[2] >> 31U != 0;
  }

  Index down;
  Index right;
  bool flip;
};

// Shifts a plane with one contiguous copy, then overwrites the elements that wrapped around.
template <class Element>
void shift_plane(Augmentation augmentation, Index height, Index width, const Element* x,
                 float scale, float shift, Convert<Element> convert, float* y) {
  const Index offset = augmentation.down * width + augmentation.right;
  const Index begin = std::max<Index>(offset, 0);
  const Index end = height * width + std::min<Index>(offset, 0);
  std::fill(y, y + begin, shift);
  convert(x + (begin - offset), end - begin, scale, shift, y + begin);
  std::fill(y + end, y + height * width, shift);
  for (float* line = y; line < y + height * width; line += width) {
    std::fill_n(augmentation.right > 0 ? line : line + width + augmentation.right,
                std::abs(augmentation.right), shift);
    if (augmentation.flip) std::reverse(line, line + width);
  }
}

template <class Element>
void emit_augmented_gather(Lowering& ctx, const tenon_op& op, Convert<Element> convert) {
  const auto& args = args_of<tenon_gather_augmented_args>(op);
  const Index channels = args.y->shape[1];
  const Index height = args.y->shape[2];
  const Index width = args.y->shape[3];
  emit_gather<Element>(ctx, op, args, [&](Step& step) {
    const auto counter = step.all_rows<const int64_t>(ctx.input(args.step));
    return [=](const Task& task, Index row, const Element* x, const float* scale,
               const float* shift, float* y) {
      const Augmentation augmentation(args, *task[counter], task.first + row);
      for (Index c = 0, at = 0; c < channels; ++c, at += height * width) {
        shift_plane(augmentation, height, width, x + at, scale[c], shift[c], convert, y + at);
      }
    };
  });
}

// The steps of the form dx = function(y, dy).
template <class Function>
void emit_activation_backward(Lowering& ctx, std::string name,
                              const tenon_activation_backward_args& args, Function function) {
  const Index width = width_of(args.dx);
  const Layout layout = ctx.layout_of(args.dy);
  Step step = Step::over_any_rows(std::move(name), rows_of(args.dx), 1 + width / 4);
  const auto y = step.by_row<const float>(ctx.input(args.y, layout));
  const auto dy = step.by_row<const float>(ctx.input(args.dy, layout));
  const auto dx = step.by_row<float>(ctx.output(args.dx, layout));
  ctx.emit(std::move(step),
           [=](const Task& task) { function(task[y], task[dy], task.rows * width, task[dx]); });
}

void emit_relu_backward(Lowering& ctx, std::string name, const tenon_activation_backward_args& args,
                        float scale) {
  emit_activation_backward(ctx, std::move(name), args,
                           [scale, relu_backward = ctx.kernels.relu_backward](
                               const float* y, const float* dy, Index count, float* dx) {
                             relu_backward(y, dy, count, scale, dx);
                           });
}

// Writes y, the derivative, or both.
void emit_gelu(Lowering& ctx, const tenon_op& op, Tensor input, Tensor result, Tensor derivative) {
  const Index width = width_of(input);
  const Layout layout = ctx.layout_of(input);
  Step step = Step::over_any_rows(name_of(op), rows_of(input), 1 + 2 * width);
  const auto x = step.by_row<const float>(ctx.input(input, layout));
  const auto y = step.by_row<float>(ctx.output(result, layout));
  const auto slope = step.by_row<float>(ctx.output(derivative, layout));
  ctx.emit(std::move(step), [=, kernel = ctx.kernels.gelu](const Task& task) {
    kernel(task[x], task.rows * width, task[y], task[slope]);
  });
}

float scale_of(const tenon_dropout_args& args) { return static_cast<float>(1 / (1 - args.rate)); }

}  // namespace

void lower_gather(Lowering& ctx, const tenon_op& op) {
  if (args_of<tenon_gather_args>(op).source->type == TENON_U8) {
    return emit_plain_gather(ctx, op, ctx.kernels.scale_bytes, ctx.kernels.scale_each_byte);
  }
  emit_plain_gather(ctx, op, ctx.kernels.scale_floats, ctx.kernels.scale_each_float);
}

void lower_gather_augmented(Lowering& ctx, const tenon_op& op) {
  if (args_of<tenon_gather_augmented_args>(op).source->type == TENON_U8) {
    return emit_augmented_gather(ctx, op, ctx.kernels.scale_bytes);
  }
  emit_augmented_gather(ctx, op, ctx.kernels.scale_floats);
}

void lower_gather_labels(Lowering& ctx, const tenon_op& op) {
  const auto& args = args_of<tenon_gather_labels_args>(op);
  Step step = Step::over_any_rows(name_of(op), rows_of(args.y), 20);
  const SourceRows rows(ctx, args, step);
  const auto source = step.all_rows<const int32_t>(ctx.input(args.source));
  const auto y = step.by_row<int32_t>(ctx.output(args.y));
  ctx.emit(std::move(step), [=](const Task& task) {
    for (Index row = 0; row < task.rows; ++row) task[y][row] = task[source][rows.of(task, row)];
  });
}

void lower_activation(Lowering& ctx, const tenon_op& op) {
  const auto& args = args_of<tenon_activation_args>(op);
  const bool relu = op.id == TENON_OP_RELU;
  const Index width = width_of(args.x);
  const Layout layout = ctx.layout_of(args.x);
  Step step = Step::over_any_rows(name_of(op), rows_of(args.x), 1 + (relu ? width / 4 : 2 * width));
  const auto x = step.by_row<const float>(ctx.input(args.x, layout));
  const auto y = step.by_row<float>(ctx.output(args.y, layout));
  ctx.emit(std::move(step), [=, kernel = relu ? ctx.kernels.relu : ctx.kernels.tanh](
                                const Task& task) { kernel(task[x], task.rows * width, task[y]); });
}

void lower_activation_backward(Lowering& ctx, const tenon_op& op) {
  const auto& args = args_of<tenon_activation_backward_args>(op);
  if (op.id == TENON_OP_TANH_BACKWARD) {
    return emit_activation_backward(ctx, name_of(op), args, ctx.kernels.tanh_backward);
  }
  if (Op norm = ctx.patterns.take_norm_backward(args.dx)) {
    return lower_relu_and_norm_backward(ctx, op, *norm);
  }
  if (Op dropout = ctx.patterns.take_dropout_backward(args)) {
    const auto& dropped = args_of<tenon_dropout_args>(*dropout);
    ctx.note(op, "with the gradient of the dropout before it");
    return emit_relu_backward(ctx, name_of(op), {args.y, args.dy, dropped.y}, scale_of(dropped));
  }
  emit_relu_backward(ctx, name_of(op), args, 1);
}

// The derivative shares most of its work with the function, so it is kept in place of x.
void lower_gelu(Lowering& ctx, const tenon_op& op) {
  const auto& args = args_of<tenon_activation_args>(op);
  Tensor slope = nullptr;
  if (Op backward = ctx.patterns.gelu_backward(op)) {
    ctx.note(op, "keeps its derivative");
    slope = ctx.kept_slopes[backward] = ctx.patterns.temporary_like(args.x);
  }
  emit_gelu(ctx, op, args.x, args.y, slope);
}

void lower_gelu_backward(Lowering& ctx, const tenon_op& op) {
  const auto& args = args_of<tenon_gelu_backward_args>(op);
  Tensor& slope = ctx.kept_slopes[&op];
  if (slope == nullptr) {
    slope = ctx.patterns.temporary_like(args.x);
    emit_gelu(ctx, op, args.x, nullptr, slope);
  }
  emit_activation_backward(ctx, name_of(op), {slope, args.dy, args.dx}, ctx.kernels.multiply);
}

std::function<Dropout(const Task&)> dropout_mask(Lowering& ctx, const tenon_op& op, Step& step) {
  const auto& args = args_of<tenon_dropout_args>(op);
  const auto counter = step.all_rows<const int64_t>(ctx.input(args.step));
  return [=](const Task& task) {
    return Dropout{.seed = args.seed,
                   .stream = args.stream,
                   .step = *task[counter],
                   .row = args.first_row + task.first,
                   .threshold = tenon_dropout_threshold(args.rate),
                   .scale = scale_of(args)};
  };
}

void lower_random(Lowering& ctx, const tenon_op& op) {
  const auto& args = args_of<tenon_random_args>(op);
  const Index width = width_of(args.y);
  Step step = Step::over_any_rows(name_of(op), rows_of(args.y), 200 + width);
  const auto counter = step.all_rows<const int64_t>(ctx.input(args.step));
  const auto y = step.by_row<int64_t>(ctx.output(args.y));
  ctx.emit(std::move(step), [=, kernel = ctx.kernels.random](const Task& task) {
    for (Index row = 0; row < task.rows; ++row) {
      kernel({args.seed, args.stream, *task[counter], args.first_row + task.first + row}, width,
             task[y] + row * width);
    }
  });
}

void lower_dropout(Lowering& ctx, const tenon_op& op) {
  const auto& args = args_of<tenon_dropout_args>(op);

  // In the backward pass of ReLU and dropout, the dropout's output serves as the mask of both.
  if (Op forward = ctx.patterns.forward_dropout(&op)) {
    const auto& dropped = args_of<tenon_dropout_args>(*forward);
    if (Op relu = ctx.patterns.take_relu_backward(args.y, dropped.x)) {
      ctx.note(op, "its gradient is one pass with the ReLU's, and draws no random numbers");
      Tensor dx = args_of<tenon_activation_backward_args>(*relu).dx;
      return emit_relu_backward(ctx, name_of(op) + "_backward", {dropped.y, args.x, dx},
                                scale_of(args));
    }
  }

  const bool planes = op.id == TENON_OP_DROPOUT2D;
  const Layout layout = planes ? Layout::kChannelsLast : Layout::kCanonical;
  const Index width = width_of(args.x);
  const Index draws = planes ? args.x->shape[1] : width;
  Step step = Step::over_any_rows(name_of(op), rows_of(args.x), 200 + width);
  const auto x = step.by_row<const float>(ctx.input(args.x, layout));
  const auto first_mask = dropout_mask(ctx, op, step);
  const auto y = step.by_row<float>(ctx.output(args.y, layout));
  ctx.emit(std::move(step), [=, kernel = ctx.kernels.dropout](const Task& task) {
    Dropout mask = first_mask(task);
    for (Index at = 0; at < task.rows * width; at += width, ++mask.row) {
      kernel(mask, task[x] + at, width / draws, draws, task[y] + at);
    }
  });
}

}  // namespace tenon::cpu
