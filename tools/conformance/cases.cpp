#include "conformance/cases.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "base/random.hpp"

namespace tenon::conformance {
namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

// Collects the tensors of one case after another.
class Maker {
 public:
  Maker(uint32_t op, uint32_t precision, int64_t seed)
      : id(op),
        precision_(precision),
        random_(seed, Purpose::weights, op),
        next_{Program(precision)} {}

  const uint32_t id;
  std::vector<Case> cases;

  [[nodiscard]] bool odd() const { return cases.size() % 2 == 1; }
  int64_t between(int64_t least, int64_t most) {
    return least + random_.word() % (most - least + 1);
  }

  Tensor given(const char* name, Array values) {
    Tensor tensor = out(name, values.shape(), values.type());
    next_.values[name] = std::move(values);
    return tensor;
  }
  Tensor out(const char* name, const Shape& shape, Type type = Type::f32) {
    return next_.program.state(name, type, shape);
  }
  Tensor reals(const char* name, const Shape& shape, double least = -1, double most = 1) {
    Array values(Type::f32, shape);
    for (float& x : values.as<float>()) {
      x = static_cast<float>(least + (most - least) * random_.uniform());
    }
    return given(name, std::move(values));
  }
  // In every other case mostly zeros, as activations and their gradients are.
  Tensor activations(const char* name, const Shape& shape) {
    Tensor tensor = reals(name, shape);
    for (float& x : values_of(tensor)) x = odd() && random_.uniform() < 0.8 ? 0 : x;
    return tensor;
  }
  // Few distinct values, so that there are ties.
  Tensor steps(const char* name, const Shape& shape) {
    Tensor tensor = reals(name, shape);
    for (float& x : values_of(tensor)) x = std::round(x * 4) / 4;
    return tensor;
  }
  template <class T>
  Tensor below(const char* name, const Shape& shape, int64_t limit) {
    Array values(type_of<T>(), shape);
    for (T& x : values.as<T>()) x = static_cast<T>(between(0, limit - 1));
    return given(name, std::move(values));
  }
  template <class T>
  Tensor scalar(const char* name, T value) {
    return given(name, Array::of<T>({value}));
  }
  std::span<float> values_of(Tensor tensor) {
    return next_.values.at(next_.program.name(tensor)).as<float>();
  }
  // In the third case only.
  Tensor with_nan(Tensor tensor) {
    const std::span<float> values = values_of(tensor);
    if (cases.size() == 2) values[values.size() / 2] = not_a_number;
    return tensor;
  }

  template <class Args>
  void add(const Args& args, int64_t terms = 1) {
    next_.program.add(id, "", args);
    next_.terms = terms;
    next_.aligned = cases.size() % 3 != 1;
    cases.push_back(std::exchange(next_, {Program(precision_)}));
  }

 private:
  uint32_t precision_;
  Random random_;
  Case next_;
};

// Braces evaluate their arguments in order, which keeps the draws below the same everywhere.

const std::vector<Shape>& batch_shapes() {
  static const std::vector<Shape> shapes = {{1, 1},    {3, 17},       {5, 3, 7, 5},    {1, 4, 1, 9},
                                            {33, 130}, {2, 19, 6, 6}, {64, 10, 12, 12}};
  return shapes;
}

void gather(Maker& m) {
  for (const Shape& y : batch_shapes()) {
    const int64_t first_row = m.odd() ? 0 : 2;
    const int64_t rows = y[0] + first_row + 5;
    const Shape stored = with_rows(rows, row_of(y));
    // The cursor is at the last batch that fits.
    Tensor cursor = m.scalar<int64_t>("cursor", 5);
    Tensor order = m.cases.size() % 3 == 1 ? nullptr : m.below<int32_t>("order", {rows}, rows);
    if (m.id == TENON_OP_GATHER_LABELS) {
      m.add(tenon_gather_labels_args{m.below<int32_t>("source", {rows}, 1000), order, cursor,
                                     m.out("y", {y[0]}, Type::i32), first_row});
      continue;
    }
    Tensor source =
        m.odd() ? m.reals("source", stored, 0, 255) : m.below<uint8_t>("source", stored, 256);
    m.add(tenon_gather_args{source, order, cursor, m.reals("scale", {y[1]}, 0.002, 0.01),
                            m.reals("shift", {y[1]}), m.out("y", y), first_row});
  }
}

void linear(Maker& m) {
  struct Sizes {
    Shape x;
    int64_t outputs;
  };
  for (const auto& [x, outputs] : std::vector<Sizes>{
           {{1, 1}, 1},
           {{1, 37}, 10},
           {{7, 7}, 7},  // square, so that only the values can show a transposed operand
           {{5, 3, 4, 5}, 67},
           {{33, 129}, 1},
           {{130, 5}, 131},
           {{m.between(1, 70), m.between(1, 300)}, m.between(1, 150)},
           {{64, 784}, 256}}) {
    const Shape weight = {outputs, elements(row_of(x))};
    const Shape y = {x[0], outputs};
    const bool biased = m.cases.size() != 4;
    if (m.id == TENON_OP_LINEAR) {
      m.add(tenon_linear_args{m.with_nan(m.activations("x", x)), m.reals("weight", weight),
                              biased ? m.reals("bias", {outputs}) : nullptr, m.out("y", y)},
            weight[1]);
    } else if (m.id == TENON_OP_LINEAR_BACKWARD_INPUT) {
      m.add(tenon_linear_backward_input_args{m.activations("dy", y), m.reals("weight", weight),
                                             m.out("dx", x)},
            outputs);
    } else {
      m.add(tenon_linear_backward_weight_args{m.activations("x", x), m.activations("dy", y),
                                              m.out("dweight", weight),
                                              biased ? m.out("dbias", {outputs}) : nullptr},
            x[0]);
    }
  }
}

using Pair = std::array<int64_t, 2>;

void conv2d(Maker& m) {
  struct Sizes {
    Shape x;
    int64_t filters;
    Pair kernel, stride, padding;
  };
  for (const auto& [x, filters, kernel, stride, padding] : std::vector<Sizes>{
           {{1, 1, 1, 1}, 1, {1, 1}, {1, 1}, {0, 0}},
           {{1, 1, 9, 9}, 3, {3, 3}, {1, 1}, {0, 0}},
           {{3, 2, 7, 10}, 5, {2, 3}, {1, 1}, {1, 0}},
           {{2, 3, 11, 8}, 17, {3, 3}, {2, 2}, {1, 1}},
           {{2, 19, 5, 5}, 4, {5, 5}, {1, 1}, {0, 0}},   // one output
           {{5, 4, 10, 13}, 2, {2, 1}, {3, 4}, {0, 0}},  // inputs that no output meets
           {{1, 2, 3, 4}, 3, {2, 2}, {1, 2}, {3, 2}},    // outputs that meet only padding
           {{m.between(1, 6), m.between(1, 20), m.between(5, 14), m.between(5, 14)},
            m.between(1, 40),
            {m.between(1, 5), m.between(1, 5)},
            {m.between(1, 3), m.between(1, 3)},
            {m.between(0, 2), m.between(0, 2)}},
           {{16, 16, 14, 14}, 32, {3, 3}, {1, 1}, {1, 1}}}) {
    const Shape weight = {filters, x[1], kernel[0], kernel[1]};
    const Shape y = {x[0], filters, window_count(x[2], kernel[0], stride[0], padding[0]),
                     window_count(x[3], kernel[1], stride[1], padding[1])};
    const bool biased = m.cases.size() != 4;
    if (m.id == TENON_OP_CONV2D) {
      m.add(tenon_conv2d_args{m.activations("x", x), m.reals("weight", weight),
                              biased ? m.reals("bias", {filters}) : nullptr, m.out("y", y),
                              stride[0], stride[1], padding[0], padding[1]},
            elements(weight) / filters);
    } else if (m.id == TENON_OP_CONV2D_BACKWARD_INPUT) {
      m.add(tenon_conv2d_backward_input_args{m.activations("dy", y), m.reals("weight", weight),
                                             m.out("dx", x), stride[0], stride[1], padding[0],
                                             padding[1]},
            elements(weight) / x[1]);
    } else {
      m.add(tenon_conv2d_backward_weight_args{m.activations("x", x), m.activations("dy", y),
                                              m.out("dweight", weight),
                                              biased ? m.out("dbias", {filters}) : nullptr,
                                              stride[0], stride[1], padding[0], padding[1]},
            elements(y) / filters);
    }
  }
}

void max_pool(Maker& m) {
  struct Sizes {
    Shape x;
    Pair size, stride;
  };
  for (const auto& [x, size, stride] :
       std::vector<Sizes>{{{1, 1, 1, 1}, {1, 1}, {1, 1}},
                          {{1, 3, 7, 9}, {2, 2}, {2, 2}},    // a row and a column left over
                          {{3, 2, 9, 9}, {3, 3}, {2, 2}},    // overlapping
                          {{2, 17, 8, 11}, {1, 2}, {3, 3}},  // with gaps
                          {{2, 5, 4, 6}, {4, 6}, {1, 1}},
                          {{2, 3, 20, 20}, {17, 18}, {2, 1}},
                          {{64, 10, 24, 24}, {2, 2}, {2, 2}}}) {
    const Shape y = {x[0], x[1], window_count(x[2], size[0], stride[0]),
                     window_count(x[3], size[1], stride[1])};
    if (m.id == TENON_OP_MAX_POOL) {
      m.add(tenon_max_pool_args{m.with_nan(m.steps("x", x)), m.out("y", y),
                                m.cases.size() == 4 ? nullptr : m.out("winners", y, Type::i32),
                                size[0], size[1], stride[0], stride[1]});
      continue;
    }
    Array winners(Type::i32, y);
    int64_t i = 0;
    for (int32_t& winner : winners.as<int32_t>()) {
      const int64_t h = i / y[3] % y[2] * stride[0] + m.between(0, size[0] - 1);
      const int64_t w = i++ % y[3] * stride[1] + m.between(0, size[1] - 1);
      winner = static_cast<int32_t>(h * x[3] + w);
    }
    m.add(tenon_max_pool_backward_args{m.activations("dy", y),
                                       m.given("winners", std::move(winners)), m.out("dx", x),
                                       size[0], size[1], stride[0], stride[1]});
  }
}

void activation(Maker& m) {
  for (const Shape& shape : batch_shapes()) {
    if (m.id == TENON_OP_RELU || m.id == TENON_OP_TANH) {
      const double bound = m.odd() ? 100 : 3;
      m.add(
          tenon_activation_args{m.with_nan(m.reals("x", shape, -bound, bound)), m.out("y", shape)});
    } else {
      Tensor y = m.steps("y", shape);
      for (float& value : m.values_of(y)) {
        if (m.id == TENON_OP_RELU_BACKWARD) value = std::max(value, 0.0F);
      }
      m.add(tenon_activation_backward_args{y, m.reals("dy", shape), m.out("dx", shape)});
    }
  }
}

void dropout(Maker& m) {
  constexpr std::array rates = {0.5, 0.25, 0.9, 0.0, 0.1};
  constexpr int64_t past_32_bits = int64_t{7} << 32U;
  for (const Shape& shape : batch_shapes()) {
    const int64_t high = m.odd() ? past_32_bits : 0;
    m.add(tenon_dropout_args{m.reals("x", shape), m.scalar("step", high + m.between(0, 9999)),
                             m.out("y", shape), rates[m.cases.size() % rates.size()],
                             high + m.between(0, 9999), m.between(0, 20), m.odd() ? 11 : 0});
  }
}

void loss(Maker& m) {
  for (const Shape& shape :
       std::vector<Shape>{{1, 1}, {1, 10}, {7, 3}, {5, 2, 3, 3}, {3, 1001}, {1100, 2}, {100, 10}}) {
    const int64_t rows = shape[0];
    Tensor labels = m.below<int32_t>("labels", {rows}, elements(row_of(shape)));
    const double offset = m.odd() ? 100 : 0;  // where a plain exp overflows
    if (m.id == TENON_OP_CROSS_ENTROPY) {
      m.add(tenon_cross_entropy_args{m.with_nan(m.reals("logits", shape, offset - 6, offset + 6)),
                                     labels, m.out("losses", {rows})},
            m.odd() ? 9 : 1);
    } else if (m.id == TENON_OP_CROSS_ENTROPY_BACKWARD) {
      m.add(tenon_cross_entropy_backward_args{m.reals("logits", shape, offset - 6, offset + 6),
                                              labels, m.out("dlogits", shape),
                                              m.odd() ? 3.0 : 1.5});
    } else {
      m.add(tenon_count_correct_args{m.steps("logits", shape), labels,
                                     m.scalar<int64_t>("count", int64_t{1} << 33U)});
    }
  }
}

void sum_loss(Maker& m) {
  for (const int64_t rows : {1, 7, 33, 5, 1100, 3, 100}) {
    Tensor losses = m.with_nan(m.reals("losses", {rows}, 0, 3));
    const size_t index = m.cases.size();
    if (index == 3 || index == 5)
      m.values_of(losses).back() = std::numeric_limits<float>::infinity();
    m.add(tenon_sum_loss_args{losses, m.scalar<int64_t>("step", 41), m.scalar("sum", 2.5),
                              m.scalar<int64_t>("first_bad_step", index == 5 ? 0 : -1)});
  }
}

// What the three updates have in common. The fifth case is a skipped step.
template <class Args>
Args update(Maker& m, const Shape& shape) {
  Args args{m.reals("weight", shape), m.activations("gradient", shape),
            m.reals("schedule", {3, 2}, 0.1, 0.9), m.scalar("step", m.between(0, 20))};
  if (m.cases.size() % 3 == 1) {
    args.grad_scale = m.scalar("grad_scale", 0.25F);
    args.skip = m.scalar<int32_t>("skip", m.cases.size() == 4 ? 1 : 0);
  }
  args.weight_decay = m.cases.size() % 3 == 2 ? 0.1 : 0;
  return args;
}

void updates(Maker& m) {
  for (const Shape& shape :
       std::vector<Shape>{{1}, {17}, {5, 3, 3, 3}, {10, 33}, {65}, {3, 1025}, {256, 784}}) {
    if (m.id == TENON_OP_SGD) {
      auto args = update<tenon_sgd_args>(m, shape);
      if (m.cases.size() != 3) args.velocity = m.reals("velocity", shape);
      args.nesterov = m.cases.size() % 4 == 1 ? 1 : 0;
      m.add(args);
    } else if (m.id == TENON_OP_ADAM) {
      auto args = update<tenon_adam_args>(m, shape);
      args.updates =
          m.odd() ? m.scalar<int64_t>("updates", m.cases.size() == 1 ? 0 : 5000) : args.step;
      args.mean = m.reals("mean", shape);
      args.variance = m.reals("variance", shape, 0.1, 1);
      args.beta2 = m.odd() ? 0.999 : 0.9;
      args.eps = m.odd() ? 1e-8 : 0.1;
      m.add(args, 16);
    } else {
      auto args = update<tenon_adadelta_args>(m, shape);
      args.variance = m.reals("variance", shape, 0.1, 1);
      args.delta_variance = m.reals("delta_variance", shape, 0, 1);
      args.rho = 0.9;
      args.eps = m.odd() ? 1e-6 : 0.1;
      m.add(args);
    }
  }
}

void advance(Maker& m) {
  m.add(tenon_advance_args{m.scalar<int64_t>("counter", 3), m.scalar<int32_t>("skip", 1), 1});
  m.add(tenon_advance_args{m.scalar<int64_t>("counter", 3), m.scalar<int32_t>("skip", 0), 1});
  m.add(tenon_advance_args{m.scalar<int64_t>("counter", INT32_MAX), nullptr, 64});
}

}  // namespace

std::vector<Case> make_cases(uint32_t op, uint32_t precision, int64_t seed) {
  static const std::map<uint32_t, void (*)(Maker&)> makers = {
      {TENON_OP_GATHER, gather},
      {TENON_OP_GATHER_LABELS, gather},
      {TENON_OP_LINEAR, linear},
      {TENON_OP_LINEAR_BACKWARD_INPUT, linear},
      {TENON_OP_LINEAR_BACKWARD_WEIGHT, linear},
      {TENON_OP_CONV2D, conv2d},
      {TENON_OP_CONV2D_BACKWARD_INPUT, conv2d},
      {TENON_OP_CONV2D_BACKWARD_WEIGHT, conv2d},
      {TENON_OP_MAX_POOL, max_pool},
      {TENON_OP_MAX_POOL_BACKWARD, max_pool},
      {TENON_OP_RELU, activation},
      {TENON_OP_RELU_BACKWARD, activation},
      {TENON_OP_TANH, activation},
      {TENON_OP_TANH_BACKWARD, activation},
      {TENON_OP_DROPOUT, dropout},
      {TENON_OP_DROPOUT2D, dropout},
      {TENON_OP_CROSS_ENTROPY, loss},
      {TENON_OP_CROSS_ENTROPY_BACKWARD, loss},
      {TENON_OP_SGD, updates},
      {TENON_OP_ADAM, updates},
      {TENON_OP_ADADELTA, updates},
      {TENON_OP_SUM_LOSS, sum_loss},
      {TENON_OP_COUNT_CORRECT, loss},
      {TENON_OP_ADVANCE, advance},
  };
  Maker maker(op, precision, seed);
  makers.at(op)(maker);
  return std::move(maker.cases);
}

}  // namespace tenon::conformance
