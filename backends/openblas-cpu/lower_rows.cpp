// Ops that take a batch a row at a time and have no weights: data, activations, dropout and loss.
#include <tenon/random.h>

#include <algorithm>
#include <cmath>

#include "lowering.hpp"

namespace tenon::cpu {
namespace {

// Finds the row of the data set that a row of the batch takes.
struct SourceRows {
  template <class Args>
  SourceRows(Lowering& to, const Args& args, Step& step)
      : order(step.whole<const int32_t>(to.input(args.order))),
        cursor(step.whole<const int64_t>(to.input(args.cursor))),
        first_row(args.first_row) {}

  [[nodiscard]] Index of(const Task& task, Index row) const {
    const Index place = *task[cursor] + first_row + task.first + row;
    return order.slot != kNoSlot ? task[order][place] : place;
  }

  Ref<const int32_t> order;
  Ref<const int64_t> cursor;
  Index first_row;
};

template <class Element>
void emit_gather(Lowering& to, const tenon_op& op,
                 void (*convert)(const Element*, Index, float, float, float*)) {
  const auto& args = args_of<tenon_gather_args>(op);
  const Index batch = rows_of(args.y);
  const Index width = width_of(args.y);
  const Index channels = args.y->shape[1];
  const Index plane = width / channels;
  Step step = Step::over_rows(name_of(op), batch, 200 + width / 4);
  const SourceRows rows(to, args, step);
  const auto source = step.whole<const Element>(to.input(args.source));
  const auto scale = step.whole<const float>(to.input(args.scale));
  const auto shift = step.whole<const float>(to.input(args.shift));
  const auto y = step.by_row<float>(to.output(args.y));
  to.emit(std::move(step), [=](const Task& task) {
    for (Index row = 0; row < task.rows; ++row) {
      // A shuffled row comes from main memory, so the next is asked for in good time.
      if (task.first + row + 1 < batch) {
        const Element* next = task[source] + rows.of(task, row + 1) * width;
        constexpr Index kStride = kLineBytes / sizeof(Element);
        for (Index i = 0; i < std::min(width, 16 * kStride); i += kStride) {
          __builtin_prefetch(next + i);
        }
      }
      const Element* from = task[source] + rows.of(task, row) * width;
      float* into = task[y] + row * width;
      const float* scales = task[scale];
      const float* shifts = task[shift];
      if (plane == 1) {
        for (Index c = 0; c < channels; ++c) {
          into[c] = static_cast<float>(from[c]) * scales[c] + shifts[c];
        }
        continue;
      }
      for (Index c = 0; c < channels; ++c) {
        convert(from + c * plane, plane, scales[c], shifts[c], into + c * plane);
      }
    }
  });
}

// The steps of the form dx = function(y, dy).
template <class Function>
void emit_chain_rule(Lowering& to, std::string name, const tenon_activation_backward_args& args,
                     Function function) {
  const Index width = width_of(args.dx);
  const Layout layout = to.layout_of(args.dy);
  Step step = Step::over_rows(std::move(name), rows_of(args.dx), 1 + width / 4);
  const auto y = step.by_row<const float>(to.input(args.y, layout));
  const auto dy = step.by_row<const float>(to.input(args.dy, layout));
  const auto dx = step.by_row<float>(to.output(args.dx, layout));
  to.emit(std::move(step),
          [=](const Task& task) { function(task[y], task[dy], task.rows * width, task[dx]); });
}

void emit_gate(Lowering& to, std::string name, const tenon_activation_backward_args& args,
               float scale) {
  emit_chain_rule(to, std::move(name), args,
                  [scale, gate = to.kernels.gate](const float* y, const float* dy, Index count,
                                                  float* dx) { gate(y, dy, count, scale, dx); });
}

// softmax(logits)[k] = exp(logits[k] - peak) / sum. The terms are stored if there is a place.
struct Softmax {
  Softmax(const float* logits, Index classes, float* terms)
      : peak(*std::max_element(logits, logits + classes)) {
    for (Index k = 0; k < classes; ++k) {
      const float term = std::exp(logits[k] - peak);
      if (terms != nullptr) terms[k] = term;
      sum += term;
    }
  }

  float peak;
  double sum = 0;
};

float scale_of(const tenon_dropout_args& args) { return static_cast<float>(1 / (1 - args.rate)); }

constexpr Index kExpCycles = 20;

}  // namespace

void lower_gather(Lowering& to, const tenon_op& op) {
  if (args_of<tenon_gather_args>(op).source->type == TENON_U8) {
    emit_gather(to, op, to.kernels.scale_bytes);
  } else {
    emit_gather(to, op, to.kernels.scale_floats);
  }
}

void lower_gather_labels(Lowering& to, const tenon_op& op) {
  const auto& args = args_of<tenon_gather_labels_args>(op);
  Step step = Step::over_rows(name_of(op), rows_of(args.y), 20);
  const SourceRows rows(to, args, step);
  const auto source = step.whole<const int32_t>(to.input(args.source));
  const auto y = step.by_row<int32_t>(to.output(args.y));
  to.emit(std::move(step), [=](const Task& task) {
    for (Index row = 0; row < task.rows; ++row) task[y][row] = task[source][rows.of(task, row)];
  });
}

void lower_activation(Lowering& to, const tenon_op& op) {
  const auto& args = args_of<tenon_activation_args>(op);
  const bool relu = op.id == TENON_OP_RELU;
  const auto kernel = relu ? to.kernels.relu : to.kernels.tanh;
  const Index width = width_of(args.x);
  const Layout layout = to.layout_of(args.x);
  Step step = Step::over_rows(name_of(op), rows_of(args.x), relu ? 1 + width / 4 : 2 * width);
  const auto x = step.by_row<const float>(to.input(args.x, layout));
  const auto y = step.by_row<float>(to.output(args.y, layout));
  to.emit(std::move(step), [=](const Task& task) { kernel(task[x], task.rows * width, task[y]); });
}

void lower_activation_backward(Lowering& to, const tenon_op& op) {
  const auto& args = args_of<tenon_activation_backward_args>(op);
  if (op.id == TENON_OP_RELU_BACKWARD) {
    emit_gate(to, name_of(op), args, 1);
  } else {
    emit_chain_rule(to, name_of(op), args, to.kernels.tanh_backward);
  }
}

std::function<Dropout(const Task&)> dropout_mask(Lowering& to, const tenon_op& op, Step& step) {
  const auto& args = args_of<tenon_dropout_args>(op);
  const auto counter = step.whole<const int64_t>(to.input(args.step));
  return [=](const Task& task) {
    return Dropout{.seed = args.seed,
                   .stream = args.stream,
                   .step = *task[counter],
                   .row = args.first_row + task.first,
                   .threshold = tenon_dropout_threshold(args.rate),
                   .scale = scale_of(args)};
  };
}

void lower_dropout(Lowering& to, const tenon_op& op) {
  const auto& args = args_of<tenon_dropout_args>(op);

  // Going back through a dropout and the ReLU before it, the dropout's output is both masks.
  if (Op forward = to.patterns.forward_dropout(&op)) {
    const auto& dropped = args_of<tenon_dropout_args>(*forward);
    if (Op relu = to.patterns.take_relu_backward(args.y, dropped.x)) {
      to.note(op, "its gradient is one pass with the ReLU's, and draws no random numbers");
      Tensor dx = args_of<tenon_activation_backward_args>(*relu).dx;
      return emit_gate(to, name_of(op) + "_backward", {dropped.y, args.x, dx}, scale_of(args));
    }
  }

  const bool planes = op.id == TENON_OP_DROPOUT2D;
  const Layout layout = planes ? Layout::kChannelsLast : Layout::kCanonical;
  const Index width = width_of(args.x);
  const Index draws = planes ? args.x->shape[1] : width;
  Step step = Step::over_rows(name_of(op), rows_of(args.x), 200 + width);
  const auto x = step.by_row<const float>(to.input(args.x, layout));
  const auto first_mask = dropout_mask(to, op, step);
  const auto y = step.by_row<float>(to.output(args.y, layout));
  to.emit(std::move(step), [=, kernel = to.kernels.dropout](const Task& task) {
    Dropout mask = first_mask(task);
    for (Index at = 0; at < task.rows * width; at += width, ++mask.row) {
      kernel(mask, task[x] + at, width / draws, draws, task[y] + at);
    }
  });
}

void lower_cross_entropy(Lowering& to, const tenon_op& op) {
  const auto& args = args_of<tenon_cross_entropy_args>(op);
  const Index classes = width_of(args.logits);
  Step step = Step::over_rows(name_of(op), rows_of(args.logits), classes * kExpCycles);
  const auto logits = step.by_row<const float>(to.input(args.logits));
  const auto labels = step.by_row<const int32_t>(to.input(args.labels));
  const auto losses = step.by_row<float>(to.output(args.losses));
  to.emit(std::move(step), [=](const Task& task) {
    for (Index row = 0; row < task.rows; ++row) {
      const float* scores = task[logits] + row * classes;
      const Softmax softmax(scores, classes, nullptr);
      const double margin = double{softmax.peak} - scores[task[labels][row]];
      task[losses][row] = static_cast<float>(std::log(softmax.sum) + margin);
    }
  });
}

void lower_cross_entropy_backward(Lowering& to, const tenon_op& op) {
  const auto& args = args_of<tenon_cross_entropy_backward_args>(op);
  const Index classes = width_of(args.logits);
  Step step = Step::over_rows(name_of(op), rows_of(args.logits), classes * kExpCycles);
  const auto logits = step.by_row<const float>(to.input(args.logits));
  const auto labels = step.by_row<const int32_t>(to.input(args.labels));
  const auto dlogits = step.by_row<float>(to.output(args.dlogits));
  to.emit(std::move(step), [=, share = 1 / args.divisor](const Task& task) {
    for (Index row = 0; row < task.rows; ++row) {
      float* gradient = task[dlogits] + row * classes;
      const double norm = 1 / Softmax(task[logits] + row * classes, classes, gradient).sum;
      const Index label = task[labels][row];
      for (Index k = 0; k < classes; ++k) {
        gradient[k] = static_cast<float>((gradient[k] * norm - (k == label ? 1 : 0)) * share);
      }
    }
  });
}

}  // namespace tenon::cpu
