// What the kernels for linear layers and sequences promise beyond agreeing with `reference`.
#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <numeric>

#include "base/text.hpp"
#include "conformance/checks.hpp"
#include "cpu_backend.hpp"
#include "program/expression.hpp"
#include "runtime/plan.hpp"

namespace tenon::test {
namespace {

// Adds state whose values are multiples of 1/8 that repeat only rarely.
Tensor patterned(LayerCase& layer, const std::string& name, const Shape& shape) {
  int64_t at = 0;
  for (float& value : (layer.values[name] = Array(Type::f32, shape)).as<float>()) {
    ++at;
    value = static_cast<float>((at * at % 1009) % 9 - 4) / 8;
  }
  return layer.program.state(name, Type::f32, shape);
}

TEST(CpuDense, LargeWeightsCanBeReadAndWrittenBetweenSteps) {
  for (const int64_t outputs : {256, 259}) {  // the second needs padding
    LayerCase layer;
    Program& program = layer.program;
    Tensor x = patterned(layer, "x", {2, 600});
    Tensor weight = patterned(layer, "weight", {outputs, 600});
    Tensor y = program.state("y", Type::f32, {2, outputs});
    Tensor dweight = program.temporary("dweight", Type::f32, shape_of(weight));
    program.add(TENON_OP_LINEAR, "", tenon_linear_args{x, weight, nullptr, y});
    program.add(
        TENON_OP_LINEAR_BACKWARD_WEIGHT, "",
        tenon_linear_backward_weight_args{x, patterned(layer, "dy", {2, outputs}), dweight});
    program.add(TENON_OP_SGD, "",
                tenon_sgd_args{.weight = weight,
                               .gradient = dweight,
                               .schedule = patterned(layer, "schedule", {1, 2}),
                               .step = program.state("step", Type::i64, {1}),
                               .velocity = program.state("velocity", Type::f32, shape_of(weight))});
    const auto history = [&](Backend& backend) {
      State state(backend);
      for (const auto& [name, values] : layer.values) state.write(name, values);
      Plan plan(state, program);
      Values seen;
      for (const std::string step : {"1", "2", "3"}) {
        plan.launch(1);
        for (const char* name : {"y", "weight", "velocity"}) seen[name + step] = state.read(name);
        if (step == "2") state.write("weight", layer.values.at("weight"));
      }
      return seen;
    };
    EXPECT_TRUE(agree(history(*open_cpu(2)), history(*conformance::open_reference()),
                      conformance::tolerance(TENON_PRECISION_FP32, 1)));
  }
}

// A layer and its weight gradient on centred data: four in five inputs are the background. Input 5
// is always zero instead, and input 6 is always tiny.
LayerCase centred_layer(int64_t rows, int64_t inputs, float background = -0.3F) {
  constexpr int64_t outputs = 75;
  LayerCase layer;
  Program& program = layer.program;
  Tensor x = patterned(layer, "x", {rows, inputs});
  int64_t at = 0;
  for (float& value : layer.values.at("x").as<float>()) {
    const int64_t input = at % inputs;
    value = at++ * 7 % 101 < 20 ? value : background;
    if (input == 5 || input == 6) value = input == 5 ? 0 : 0x1p-40F;
  }
  program.add(TENON_OP_LINEAR, "",
              tenon_linear_args{x, patterned(layer, "weight", {outputs, inputs}), nullptr,
                                program.state("y", Type::f32, {rows, outputs})});
  program.add(
      TENON_OP_LINEAR_BACKWARD_WEIGHT, "",
      tenon_linear_backward_weight_args{x, patterned(layer, "dy", {rows, outputs}),
                                        program.state("dweight", Type::f32, {outputs, inputs})});
  return layer;
}

TEST_F(CpuThreads, ABackgroundIsSkippedLikeZerosAndCostsNoOtherInputItsDigits) {
  constexpr int64_t inputs = 603;
  for (const std::string& target : targets()) {
    if (target == "SCALAR") continue;  // it runs on OpenBLAS
    for (const int64_t rows : {21, 150}) {
      const LayerCase layer = centred_layer(rows, inputs);
      const Outcome got = run(layer, *open_cpu(1, {{"target", target}}));
      const Values expected = run(layer, *conformance::open_reference()).state;
      EXPECT_FALSE(contains(got.explanation, " 0 sparse")) << got.explanation;
      EXPECT_TRUE(agree(got.state, expected, conformance::tolerance(TENON_PRECISION_FP32, inputs)));
      EXPECT_TRUE(agree(run(layer, *open_cpu(16, {{"target", target}})).state, got.state,
                        conformance::exactly));
      const std::span<const float> dweight = got.state.at("dweight").as<float>();
      for (size_t at = 5; at < dweight.size(); at += inputs) {
        ASSERT_EQ(dweight[at], 0);
        ASSERT_EQ(dweight[at + 1], expected.at("dweight").as<float>()[at + 1]);
      }
    }
  }
}

// The second band begins at row 76. The rows are listed a few at a time, and those few may straddle
// the bands. A dense product would round the background's terms differently.
TEST_F(CpuThreads, ADenseRowMakesOnlyItsOwnBandDense) {
  constexpr int64_t inputs = 603;
  const auto second_band = [](const Outcome& outcome) {
    const std::span<const float> y = outcome.state.at("y").as<float>();
    return std::vector(y.begin() + std::ssize(y) / 151 * 76, y.end());
  };
  const std::vector<float> sparse = second_band(run(centred_layer(151, inputs), *open_cpu(1)));
  for (const int64_t dense_row : {0, 75}) {
    LayerCase layer = centred_layer(151, inputs);
    const std::span<float> x = layer.values.at("x").as<float>().subspan(dense_row * inputs, inputs);
    std::iota(x.begin(), x.end(), 1.0F);
    const Outcome got = run(layer, *open_cpu(1));
    EXPECT_TRUE(agree(got.state, run(layer, *conformance::open_reference()).state,
                      conformance::tolerance(TENON_PRECISION_FP32, inputs)));
    EXPECT_TRUE(agree(run(layer, *open_cpu(16)).state, got.state, conformance::exactly));
    EXPECT_EQ(second_band(got), sparse);
  }
}

TEST(CpuDense, AMarkerOfMissingDataIsNoBackground) {
  LayerCase layer = centred_layer(21, 603, -1e30F);
  // Only the tiny input has a weight, and all that is added to its product is zero.
  int64_t at = 0;
  for (float& weight : layer.values.at("weight").as<float>()) weight = at++ % 603 == 6 ? 1 : 0;
  const Values got = run(layer, *open_cpu(1)).state;
  for (const float y : got.at("y").as<float>()) ASSERT_EQ(y, 0x1p-40F);
}

// The outputs fill whole panels, whose rows may be updated as soon as they have their gradient.
TEST(CpuDense, ANaNThatAnUpdateWritesIsNotSkippedInTheNextStep) {
  constexpr int64_t rows = 12;
  constexpr int64_t inputs = 200;
  constexpr int64_t outputs = 128;
  LayerCase layer;
  layer.steps = 2;
  Program& program = layer.program;
  Tensor x = patterned(layer, "x", {rows, inputs});
  std::ranges::fill(layer.values.at("x").as<float>(), 0.0F);
  layer.values.at("x").as<float>()[70] = NAN;
  Tensor weight = patterned(layer, "weight", {outputs, inputs});
  Tensor dweight = program.temporary("dweight", Type::f32, shape_of(weight));
  program.add(
      TENON_OP_LINEAR, "",
      tenon_linear_args{x, weight, nullptr, program.state("y", Type::f32, {rows, outputs})});
  program.add(
      TENON_OP_LINEAR_BACKWARD_WEIGHT, "",
      tenon_linear_backward_weight_args{x, patterned(layer, "dy", {rows, outputs}), dweight});
  program.add(TENON_OP_SGD, "",
              tenon_sgd_args{.weight = weight,
                             .gradient = dweight,
                             .schedule = patterned(layer, "schedule", {1, 2}),
                             .step = program.state("step", Type::i64, {1})});
  for (const std::string& target : targets()) {
    const Values got = run(layer, *open_cpu(1, {{"target", target}})).state;
    for (const float y : got.at("y").as<float>()) ASSERT_TRUE(std::isnan(y)) << target;
  }
}

// As in a program that only computes gradients. The product is one task on one thread, and the
// steps that feed it must not join the norm's sums any differently for that.
TEST(CpuDense, AGradientThatNothingReadsChangesNoOtherSumWithTheThreads) {
  constexpr int64_t rows = 200;
  LayerCase layer;
  Program& program = layer.program;
  const auto vector = [&](const char* name) { return patterned(layer, name, {7}); };
  program.add(TENON_OP_BATCH_NORM, "",
              tenon_batch_norm_args{patterned(layer, "features", {rows, 7}), vector("weight"),
                                    vector("bias"), patterned(layer, "y", {rows, 7}),
                                    vector("mean"), vector("variance"), vector("running_mean"),
                                    vector("running_variance"), 1e-5, 0.1});
  for (float& value : layer.values.at("features").as<float>()) value = std::exp(value);
  program.add(TENON_OP_LINEAR_BACKWARD_WEIGHT, "",
              tenon_linear_backward_weight_args{patterned(layer, "x", {rows, 32}),
                                                patterned(layer, "dy", {rows, 512}),
                                                patterned(layer, "dweight", {512, 32})});
  EXPECT_TRUE(
      agree(run(layer, *open_cpu(2)).state, run(layer, *open_cpu(1)).state, conformance::exactly));
}

// With both betas 0, the first step is g / (|g| + eps).
TEST(CpuDense, AdamIsAccurateForAnyVariance) {
  constexpr double eps = 1e-8;
  std::vector<float> gradient = {0, 1e30F, -1e30F};  // the last two have an infinite square
  for (int i = -1800; i <= 1900; ++i)
    gradient.push_back(static_cast<float>(std::pow(10, i / 100.0)));
  LayerCase layer;
  layer.values["gradient"] = Array::of(gradient);
  layer.values["schedule"] = Array::of<float>({1, 0}).reshaped({1, 2});
  const auto state = [&](const char* name) {
    return layer.program.state(name, Type::f32, {std::ssize(gradient)});
  };
  Tensor step = layer.program.state("step", Type::i64, {1});
  layer.program.add(TENON_OP_ADAM, "",
                    tenon_adam_args{.weight = state("weight"),
                                    .gradient = state("gradient"),
                                    .schedule = layer.program.state("schedule", Type::f32, {1, 2}),
                                    .step = step,
                                    .updates = step,
                                    .mean = state("mean"),
                                    .variance = state("variance"),
                                    .eps = eps});
  for (const std::string& target : targets()) {
    const Values got = run(layer, *open_cpu(1, {{"target", target}})).state;
    for (size_t i = 0; i < gradient.size(); ++i) {
      const double g = gradient[i];
      const double change = std::abs(g) < 1e20 ? g / (g + eps) : 0;
      ASSERT_NEAR(got.at("weight").as<float>()[i], -change, 0x1p-21 * change) << g << target;
    }
  }
}

TEST(CpuDense, GeluAndItsDerivativeAreAccurate) {
  std::vector<float> x = {-3e38F, -1e6F, 1e6F, 3e38F};
  for (int i = -4000; i <= 4000; ++i) x.push_back(static_cast<float>(i) / 256);
  LayerCase layer;
  layer.values["x"] = Array::of(x);
  layer.values["dy"] = Array::of(std::vector(x.size(), 1.0F));
  const auto state = [&](const char* name) {
    return layer.program.state(name, Type::f32, {std::ssize(x)});
  };
  layer.program.add(TENON_OP_GELU, "", tenon_activation_args{state("x"), state("y")});
  layer.program.add(TENON_OP_GELU_BACKWARD, "",
                    tenon_gelu_backward_args{state("x"), state("dy"), state("dx")});
  for (const std::string& target : targets()) {
    const Values got = run(layer, *open_cpu(1, {{"target", target}})).state;
    for (size_t i = 0; i < x.size(); ++i) {
      const double at = x[i];
      const double cdf = std::erfc(-at / std::numbers::sqrt2) / 2;
      const double density = std::exp(-at * at / 2) / std::sqrt(2 * std::numbers::pi);
      const double size = at < -20 ? 0 : std::abs(at);
      ASSERT_NEAR(got.at("y").as<float>()[i], at * cdf, 0x1p-21 * size) << at;
      ASSERT_NEAR(got.at("dx").as<float>()[i], cdf + at * density, 0x1p-21) << at;
    }
  }
}

// An LSTM and a causal attention on one sequence, and back through both.
LayerCase long_sequence(int64_t steps) {
  LayerCase layer;
  Program& program = layer.program;
  const auto temporary = [&](const char* name, const Shape& shape) {
    return program.temporary(name, Type::f32, shape);
  };
  const tenon_rnn_args a = {.x = patterned(layer, "x", {1, steps, 2}),
                            .weight_ih = patterned(layer, "weight_ih", {16, 2}),
                            .weight_hh = patterned(layer, "weight_hh", {16, 4}),
                            .bias_ih = patterned(layer, "bias_ih", {16}),
                            .bias_hh = patterned(layer, "bias_hh", {16}),
                            .y = temporary("h", {1, steps, 4}),
                            .cell = TENON_CELL_LSTM};
  program.add(TENON_OP_RNN, "", a);
  program.add(TENON_OP_RNN_BACKWARD, "",
              tenon_rnn_backward_args{a.x, nullptr, a.weight_ih, a.weight_hh, a.bias_ih, a.bias_hh,
                                      a.y, a.y, temporary("dx", shape_of(a.x)), nullptr, nullptr,
                                      nullptr, nullptr, a.cell});
  Tensor qkv = patterned(layer, "qkv", {steps, 12});
  Tensor y = program.state("y", Type::f32, {steps, 4});
  program.add(TENON_OP_ATTENTION, "", tenon_attention_args{qkv, nullptr, y, steps, 1, 1});
  program.add(TENON_OP_ATTENTION_BACKWARD, "",
              tenon_attention_backward_args{qkv, nullptr, y, y, temporary("dqkv", shape_of(qkv)),
                                            steps, 1, 1});
  return layer;
}

TEST(CpuDense, MemoryIsLinearInTheLengthAndThePlanNoLonger) {
  const auto cpu = open_cpu(1);
  const auto explain = [&](int64_t steps) {
    const LayerCase layer = long_sequence(steps);
    State state(*cpu);
    return Plan(state, layer.program).explain();
  };
  const auto kibibytes = [](const std::vector<std::string>& lines) {
    return std::stoll(lines.back().substr(lines.back().rfind(':') + 1));
  };
  const std::vector<std::string> shorter = explain(1000);
  const std::vector<std::string> longer = explain(10000);
  EXPECT_EQ(longer.size(), shorter.size());
  EXPECT_LE(kibibytes(longer), 11 * kibibytes(shorter)) << join(longer, "\n");
}

TEST(CpuDense, ANaNInAKeyReachesEveryQueryThatSeesItAndNoOther) {
  constexpr int64_t steps = 70;
  constexpr int64_t bad_step = 37;
  LayerCase layer = long_sequence(steps);
  layer.values.at("qkv").as<float>()[bad_step * 12 + 5] = NAN;
  for (const std::string& target : targets()) {
    const Values got = run(layer, *open_cpu(1, {{"target", target}})).state;
    for (int64_t i = 0; i < steps * 4; ++i) {
      ASSERT_EQ(std::isnan(got.at("y").as<float>()[i]), i / 4 >= bad_step) << i;
    }
  }
}

// As an embedding and its gradient do, with a table that is small or large beside the batch.
TEST(CpuDense, RowsAreTakenAndScatteredWhole) {
  constexpr int64_t rows = 300;
  for (const auto& [symbols, width] : {std::pair(5, 37), std::pair(400, 37), std::pair(3, 1100)}) {
    LayerCase layer;
    std::vector<int64_t> indices(rows);
    for (int64_t i = 0; i < rows; ++i) indices[i] = i * i % symbols;
    layer.values["index"] = Array::of(indices).reshaped({rows, 1});
    const tenon::Builder b{layer.program, ""};
    const Expr index = b(layer.program.state("index", Type::i64, {rows, 1}));
    const Expr taken = b(patterned(layer, "table", {symbols, width})).take(0, index);
    b.store(layer.program.state("taken", Type::f32, taken.shape()), taken);
    b.store(layer.program.state("sums", Type::f32, {symbols, width}),
            taken.scatter_add({symbols, width}, {{rows, width}, {0, 1}}, index, width, symbols));
    EXPECT_TRUE(agree(run(layer, *open_cpu(2)).state,
                      run(layer, *conformance::open_reference()).state, conformance::exactly));
  }
}

}  // namespace
}  // namespace tenon::test
