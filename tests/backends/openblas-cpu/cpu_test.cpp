// What openblas-cpu promises beyond the conformance checks.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cfenv>
#include <cfloat>
#include <cmath>
#include <set>
#include <sstream>

#include "allocations.hpp"
#include "base/text.hpp"
#include "conformance/networks.hpp"
#include "cpu_backend.hpp"
#include "train/trainer.hpp"

namespace tenon::test {
namespace {

using conformance::exactly;
using conformance::Tolerance;
// ---- On each instruction set ----

class CpuTarget : public testing::TestWithParam<std::string> {
 protected:
  // Runs seeded layers beside `reference`. Each of `paths` is some words of an explanation, and
  // must have been taken: both sparsely and densely, if it has that choice.
  void compare(LayerCase (*make)(int64_t), int64_t count, Tolerance allowed,
               const std::vector<std::string>& paths) {
    std::set<std::string> lines;
    for (int64_t seed = 0; seed < count; ++seed) {
      const LayerCase layer = make(seed);
      const Outcome got = run(layer, *cpu_);
      ASSERT_TRUE(agree(got.state, run(layer, *reference_).state, allowed))
          << "seed " << seed << "\n"
          << got.explanation;
      std::istringstream text(got.explanation);
      for (std::string line; std::getline(text, line);) lines.insert(line);
    }
    for (const std::string& path : paths) {
      const auto taken = [&](const char* unless) {
        return std::ranges::any_of(lines, [&](const std::string& line) {
          return contains(line, path) && !contains(line, unless);
        });
      };
      EXPECT_TRUE(taken(" 0 sparse")) << path << " never skipped zeros";
      EXPECT_TRUE(taken(" 0 dense")) << path << " never ran densely";
    }
  }

  // Puts a NaN or an infinity into one input of each layer. Wherever `reference` then has a result
  // that is not finite, so must the backend, although that value mostly meets zeros.
  void expect_nans_propagate(LayerCase (*make)(int64_t), int64_t count) {
    int64_t non_finite = 0;
    for (int64_t seed = 0; seed < count; ++seed) {
      LayerCase layer = make(seed);
      const char* input = std::array{"weight", "x", "dy"}[seed % 3];
      const std::span<float> values = layer.values.at(input).as<float>();
      values[seed * 7919 % values.size()] = seed % 4 != 0 ? NAN : INFINITY;
      const Outcome got = run(layer, *cpu_);
      for (const auto& [name, wanted] : run(layer, *reference_).state) {
        if (wanted.type() != Type::f32) continue;
        const std::span<const float> ours = got.state.at(name).as<float>();
        const std::span<const float> theirs = wanted.as<float>();
        for (size_t i = 0; i < ours.size(); ++i) {
          if (std::isfinite(theirs[i])) continue;
          ++non_finite;
          ASSERT_FALSE(std::isfinite(ours[i]))
              << name << "[" << i << "], from " << input << " with seed " << seed << "\n"
              << got.explanation;
        }
      }
    }
    EXPECT_GT(non_finite, 10 * count);
  }

  std::unique_ptr<Backend> cpu_ = open_cpu(2, {{"target", GetParam()}});
  std::unique_ptr<Backend> reference_ = conformance::open_reference();
};

TEST_P(CpuTarget, LinearLayersAgreeWithReference) {
  const std::vector<std::string> packed = {"packed weights (",
                                           "packed weights, with ReLU",
                                           "fused with sgd (",
                                           "fused with adam,",
                                           "fused with adamw",
                                           "in panels (",
                                           "in panels, with the input's",
                                           "on packed weights",
                                           "fused with adadelta",
                                           "the input's gradient (",
                                           "only at non-zeros",
                                           "linear: by rows, with ReLU",
                                           "linear_backward_input: by rows",
                                           "in tiles, fused with adam",
                                           "in tiles, in panels",
                                           "keeps its derivative"};
  compare(linear_case, 400, conformance::tolerance(TENON_PRECISION_FP32, 900),
          GetParam() != "SCALAR" ? packed : std::vector<std::string>{"OpenBLAS"});
}

TEST_P(CpuTarget, RecurrencesAgreeWithReference) {
  compare(rnn_case, 40, conformance::tolerance(TENON_PRECISION_FP32, 900),
          {"fused gates, which are kept", "from the kept gates", "computes the gates again"});
}

TEST_P(CpuTarget, ARecurrenceHidesNoNaN) {
  expect_nans_propagate([](int64_t seed) { return rnn_case(2 * seed); }, 12);
}

TEST_P(CpuTarget, AttentionAgreesWithReference) {
  compare(attention_case, 40, conformance::tolerance(TENON_PRECISION_FP32, 900), {"in tiles"});
}

// `reference` never touches a step that is hidden from a query.
TEST_P(CpuTarget, ANaNInAttentionReachesWhatItDoesInReferenceAndNothingElse) {
  int64_t nans = 0;
  for (int64_t seed = 0; seed < 60; ++seed) {
    LayerCase layer = attention_case(seed);
    const std::span<float> values = layer.values.at(seed % 4 == 0 ? "dy" : "x").as<float>();
    values[seed * 7919 % values.size()] = NAN;
    const Values got = run(layer, *cpu_).state;
    const Values wanted = run(layer, *reference_).state;
    for (const char* name : {"y", "dx"}) {
      const std::span<const float> ours = got.at(name).as<float>();
      const std::span<const float> theirs = wanted.at(name).as<float>();
      for (size_t i = 0; i < ours.size(); ++i) {
        nans += std::isnan(theirs[i]) ? 1 : 0;
        ASSERT_THAT(ours[i], testing::NanSensitiveFloatNear(theirs[i], 1e-4F))
            << name << "[" << i << "] with seed " << seed;
      }
    }
  }
  EXPECT_GT(nans, 600);
}

TEST_P(CpuTarget, ConvolutionsAgreeWithReference) {
  std::vector<std::string> paths = {"max_pool: with ReLU",
                                    "Winograd, with pooling, with ReLU",
                                    "direct, with ReLU",
                                    "Winograd, with ReLU",
                                    "direct (",
                                    "direct, from the pooling",
                                    "Winograd, from the pooling",
                                    "Winograd, with the input's gradient",
                                    "with the gradient of the dropout before it"};
  if (GetParam() != "SCALAR")
    paths.insert(paths.end(),
                 {"planar, with pooling", "planar, with ReLU", "planar, with only the planes",
                  "with pooling, with only the planes"});
  compare(conv_case, 400, conformance::tolerance(TENON_PRECISION_FP32, 1), paths);
}

TEST_P(CpuTarget, PlanarConvolutionsAgreeWithReference) {
  const std::vector<std::string> paths = {"Winograd, planar, with pooling, with ReLU",
                                          "Winograd, planar, with pooling, with only the planes",
                                          "input's gradient, on the planar input"};
  compare(planar_conv_case, 60, conformance::tolerance(TENON_PRECISION_FP32, 1),
          GetParam() != "SCALAR" ? paths : std::vector<std::string>{});
}

TEST_P(CpuTarget, APlanarConvolutionHidesNoNaN) { expect_nans_propagate(planar_conv_case, 24); }

TEST_P(CpuTarget, GroupedAndDilatedConvolutionsAgreeWithReference) {
  compare(grouped_conv_case, 150, conformance::tolerance(TENON_PRECISION_FP32, 1),
          {"grouped_conv2d: depthwise, with ReLU", "grouped_conv2d_backward_weight: depthwise",
           "grouped_conv2d_backward_input: depthwise", "grouped_conv2d: direct",
           "grouped_conv2d: Winograd"});
}

TEST_P(CpuTarget, WideConvolutionsAgreeWithReference) {
  compare(wide_conv_case, 4, conformance::tolerance(TENON_PRECISION_FP32, 1),
          {"conv2d: Winograd from canonical weights", "conv2d: Winograd,"});
}

TEST_P(CpuTarget, NormalisationAgreesWithReference) {
  compare(
      norm_case, 100, conformance::tolerance(TENON_PRECISION_FP32, 900),
      {"batch_norm: channels-last, with the residual sum, with ReLU",
       "batch_norm: channels-last, with ReLU", "fixed_norm: channels-last, with the residual sum",
       "batch_norm_backward: with the ReLU's gradient"});
}

TEST_P(CpuTarget, AVarianceKeepsItsDigitsFarFromZero) {
  const Shape shape = {64, 3, 9, 9};
  LayerCase layer;
  const auto vector = [&](const char* name) { return layer.program.state(name, Type::f32, {3}); };
  layer.program.add(
      TENON_OP_BATCH_NORM, "",
      tenon_batch_norm_args{layer.program.state("x", Type::f32, shape), vector("weight"),
                            vector("bias"), layer.program.state("y", Type::f32, shape),
                            vector("mean"), vector("variance"), vector("running_mean"),
                            vector("running_variance"), 1e-5, 0.1});
  const std::span<float> x = (layer.values["x"] = Array(Type::f32, shape)).as<float>();
  for (size_t i = 0; i < x.size(); ++i) x[i] = i < x.size() / 2 ? 30000.5F : 29999.5F;
  const Values got = run(layer, *cpu_).state;
  for (const float mean : got.at("mean").as<float>()) EXPECT_EQ(mean, 30000);
  for (const float variance : got.at("variance").as<float>()) EXPECT_NEAR(variance, 0.25, 1e-5);
}

TEST_P(CpuTarget, NormalisationHidesNoNaN) { expect_nans_propagate(norm_case, 45); }

TEST_P(CpuTarget, SkippingZerosHidesNoNaNInALinearLayer) { expect_nans_propagate(linear_case, 90); }

TEST_P(CpuTarget, SkippingZerosHidesNoNaNInAConvolution) { expect_nans_propagate(conv_case, 90); }

TEST_P(CpuTarget, AGroupedConvolutionHidesNoNaN) { expect_nans_propagate(grouped_conv_case, 45); }

// The first norm has no input gradient, and so stays in loops while it is trained. The second has
// other rows than its input, the third is in a residual branch, and the last is over a whole
// sample.
TEST_P(CpuTarget, ALayerNormIsOneKernelAndAgreesWithReference) {
  const conformance::Network network = {"norms", {1, 5, 19}, 130, R"(
model:
  layers: [{type: reshape, shape: [5, 19]}, {type: layer_norm, name: first}, position_embedding,
           {type: layer_norm, name: second, eps: 0.25}, {type: linear, units: 19},
           {type: residual, name: block, layers: [{type: layer_norm, name: third}, {type: linear, units: 19}]},
           {type: linear, units: 7}, flatten, {type: layer_norm, name: last}, linear]
optimizer: {type: sgd, lr: 0.1}
train: {batch_size: 13})"};
  const OpenSettings settings = {.threads = 2, .options = {{"target", GetParam()}}};
  const conformance::CheckResult verdict = check_network(
      network, {"openblas-cpu", plugin_folders({}), settings, 3}, [](const std::string&) {});
  EXPECT_EQ(verdict.kind, conformance::CheckResult::Kind::passed) << verdict.detail;

  const Job job = make_job(network, 1);
  const std::string plan =
      join(Trainer(job, {open_cpu(2, settings.options)}).training_plan().explain(), "\n");
  for (const char* line :
       {"second layer_norm_backward: ", "last layer_norm_backward: ",
        "third layer_norm_backward: 21 primitives in one kernel, with the residual"}) {
    EXPECT_TRUE(contains(plan, line)) << line << "\n" << plan;
  }
  EXPECT_FALSE(contains(plan, "first layer_norm")) << plan;
}

TEST_P(CpuTarget, PassesTheConformanceChecks) {
  const conformance::BackendUnderTest subject{
      "openblas-cpu", plugin_folders({}), {.threads = 2, .options = {{"target", GetParam()}}}, 3};
  for (const conformance::Check& check : conformance::all_checks()) {
    if (check.precision != TENON_PRECISION_FP32) continue;
    const conformance::CheckResult verdict = run_check(check, subject, [](const std::string&) {});
    EXPECT_EQ(verdict.kind, conformance::CheckResult::Kind::passed) << verdict.detail;
  }
}

INSTANTIATE_TEST_SUITE_P(, CpuTarget, testing::ValuesIn(targets()),
                         [](const auto& target) { return target.param; });

// ---- Threads and memory ----

// Large enough that each phase has tasks for many threads.
Job plain_job() {
  return conformance::make_job({"busy", {2, 20, 20}, 230, R"(
model:
  layers: [{type: conv2d, channels: 18, kernel: 5}, relu, {type: conv2d, channels: 20, kernel: 3},
           relu, {type: max_pool, size: 2}, dropout, {type: linear, units: 300}, relu,
           {type: linear, units: 200}, tanh, linear]
optimizer: {type: adam}
train: {batch_size: 50})"},
                               1);
}

// The same for the layers that sum over a batch, with clipping between gradients and updates.
Job residual_job() {
  return conformance::make_job({"residual", {2, 12, 12}, 300, R"(
data: {augment: {shift: 2, flip: true}}
model:
  layers: [{type: conv2d, channels: 16, kernel: 3, bias: false}, batch_norm, relu,
           {type: residual, layers: [{type: conv2d, channels: 16, kernel: 3, padding: 1}, batch_norm]},
           relu, {type: avg_pool, size: 2}, {type: linear, units: 130}, batch_norm, gelu, linear]
loss: {type: cross_entropy, label_smoothing: 0.1, class_weights: balanced}
optimizer: {type: adamw, clip_norm: 0.5}
train: {batch_size: 70})"},
                               1);
}

// The same for layers that are written in primitives.
Job graph_job() {
  return conformance::make_job({"graph", {2, 12, 12}, 300, R"(
model:
  layers: [{type: conv2d, channels: 16, kernel: 3}, {type: group_norm, groups: 4},
           {type: hardswish, name: features}, global_avg_pool, {type: linear, units: 16}, hardsigmoid,
           {type: reshape, name: gate, shape: [16, 1, 1]}, {type: multiply, name: gated, from: [features, gate]},
           {type: concat, from: [gated, features]}, {type: conv2d, channels: 8, kernel: 3},
           {type: linear, units: 100}, layer_norm, silu, linear]
train: {batch_size: 70})"},
                               1);
}

// The same for sequences, whose products are split to suit the number of threads.
Job sequence_job() {
  return conformance::make_job({"sequences", {1, 20, 6}, 200, R"(
model:
  layers: [{type: reshape, shape: [20, 6]}, {type: lstm, units: 20, bidirectional: true},
           {type: gru, units: 24}, position_embedding,
           {type: residual, layers: [layer_norm, {type: attention, heads: 2, causal: true}]},
           {type: residual, layers: [layer_norm, {type: linear, units: 70}, gelu, {type: linear, units: 24}]},
           last_step, linear]
optimizer: {type: adamw}
train: {batch_size: 40})"},
                               1);
}

class CpuNetwork : public CpuThreads, public testing::WithParamInterface<Job (*)()> {};

INSTANTIATE_TEST_SUITE_P(, CpuNetwork,
                         testing::Values(plain_job, residual_job, graph_job, sequence_job),
                         [](const auto& job) {
                           if (job.param == graph_job) return "Graph";
                           if (job.param == sequence_job) return "Sequences";
                           return job.param == plain_job ? "Plain" : "Residual";
                         });

TEST_P(CpuNetwork, AnyNumberOfThreadsGivesTheSameBits) {
  const Job job = GetParam()();
  for (const char* fuse : {"true", "false"}) {
    const auto train = [&](uint32_t threads) {
      Trainer trainer(job, {open_cpu(threads, {{"fuse", fuse}})});
      EXPECT_TRUE(contains(trainer.training_plan().explain().back(),
                           "threads: " + std::to_string(threads) + ","));
      const double loss = trainer.train(job.steps_per_epoch()).loss_sum;
      Values state = trainer.checkpoint();
      state["losses"] = Array::of<double>({loss, trainer.validate().loss_sum});
      return state;
    };
    const Values alone = train(1);
    EXPECT_TRUE(agree(train(2), alone, exactly)) << "fuse: " << fuse;
    EXPECT_TRUE(agree(train(16), alone, exactly)) << "fuse: " << fuse;
  }
}

TEST_P(CpuNetwork, AStepAllocatesNothing) {
  const Job job = GetParam()();
  Trainer trainer(job, {open_cpu(4)});
  trainer.train(1);
  const int64_t before_plan = allocations();
  Plan plan(trainer.state(), training_step(job, job.batch_size()));
  ASSERT_GT(allocations(), before_plan);
  const auto allocations_in = [&](int64_t steps) {
    trainer.state().set<int64_t>(state_name::train.cursor, 0);
    const int64_t before = allocations();
    plan.launch(steps);
    return allocations() - before;
  };
  allocations_in(1);
  EXPECT_EQ(allocations_in(4), allocations_in(1));
}

// Every kind of convolution, on a batch that has fewer samples than there are threads.
Job few_images_job(int64_t batch) {
  const std::string config = R"(
model:
  layers: [{type: conv2d, name: stem, channels: 64, kernel: 7, stride: 2, padding: 3}, batch_norm,
           {type: max_pool, size: 3, stride: 2, padding: 1}, relu,
           {type: conv2d, name: tiled, channels: 160, kernel: 3, padding: 1}, relu,
           {type: conv2d, name: wide, channels: 160, kernel: 3, padding: 1}, batch_norm, relu,
           {type: conv2d, name: depthwise, channels: 160, groups: 160, kernel: 5, padding: 2},
           {type: conv2d, name: pointwise, channels: 72, kernel: 1}, batch_norm, relu,
           {type: conv2d, name: grouped, channels: 96, groups: 3, kernel: 3, stride: 2, dilation: 2},
           {type: conv_transpose2d, name: transposed, channels: 32, kernel: 4, stride: 2},
           global_avg_pool, linear]
train: {batch_size: )";
  return conformance::make_job({"few", {3, 96, 96}, batch, config + std::to_string(batch) + "}"},
                               1);
}

// How many tasks a step that has a phase to itself gets. That depends on the vectors' width.
int tasks_of(const std::string& plan, const std::string& step) {
  const size_t at = plan.find(step + " (", plan.find("phase 2:"));
  return at != std::string::npos ? std::stoi(plan.substr(at + step.size() + 2)) : 0;
}

void expect_tasks_for_half(const Job& job, int threads, const std::vector<std::string>& layers) {
  const std::string plan = join(Trainer(job, {open_cpu(threads)}).training_plan().explain(), "\n");
  for (const std::string& layer : layers) {
    for (const char* op : {" conv2d", " conv2d_backward_weight"}) {
      EXPECT_GE(tasks_of(plan, layer + op), threads / 2) << layer << op << "\n" << plan;
    }
  }
}

TEST_F(CpuThreads, ThreadsShareTheConvolutionsOfOneImageWithTheSameBits) {
  for (const int64_t batch : {1, 3}) {
    const Job job = few_images_job(batch);
    const auto train = [&](uint32_t threads) {
      Trainer trainer(job, {open_cpu(threads)});
      trainer.train(1);
      return trainer.checkpoint();
    };
    const Values alone = train(1);
    EXPECT_TRUE(agree(train(3), alone, exactly)) << batch;
    EXPECT_TRUE(agree(train(16), alone, exactly)) << batch;
  }
}

TEST_F(CpuThreads, FewImagesGiveWorkToManyThreads) {
  expect_tasks_for_half(few_images_job(1), 16, {"tiled", "wide", "pointwise"});
  expect_tasks_for_half(few_images_job(16), 64, {"stem", "tiled", "wide", "pointwise"});
}

Job wide_job(int64_t batch) {
  const std::string config = R"(
model:
  layers: [{type: linear, name: first, units: 1000}, relu, {type: linear, units: 1000}, gelu, linear]
train: {batch_size: )";
  return conformance::make_job({"wide", {1, 28, 28}, batch, config + std::to_string(batch) + "}"},
                               1);
}

TEST_F(CpuThreads, TheRowsBetweenLinearLayersGiveWorkToManyThreads) {
  const std::string plan =
      join(Trainer(wide_job(64), {open_cpu(64)}).training_plan().explain(), "\n");
  for (const char* last_step : {"(bias) > list non-zeros", "count_correct", "to panels"}) {
    EXPECT_GE(tasks_of(plan, last_step), 16) << last_step << "\n" << plan;
  }
}

TEST(CpuFusion, ImagesStayChannelsLastThroughPrimitives) {
  const Job job = graph_job();
  const Trainer trainer(job, {open_cpu(1)});
  const std::string plan = join(trainer.training_plan().explain(), "\n");
  // Only the data, and the last convolution's output on its way to a linear layer, are transposed.
  for (const char* conversion : {"to NHWC", "to NCHW"}) {
    EXPECT_EQ(plan.find(conversion), plan.rfind(conversion)) << plan;
  }
  EXPECT_TRUE(contains(plan, "recomputed, channels-last")) << plan;
}

// An SGD step with momentum 1/2, in many tasks, whose velocities all begin at `velocity`.
LayerCase decay_of(float velocity) {
  constexpr int64_t count = 1 << 22;
  LayerCase layer;
  const auto state = [&](const char* name) {
    return layer.program.state(name, Type::f32, {count});
  };
  layer.program.add(TENON_OP_SGD, "",
                    tenon_sgd_args{.weight = state("weight"),
                                   .gradient = state("gradient"),
                                   .schedule = layer.program.state("schedule", Type::f32, {1, 2}),
                                   .step = layer.program.state("step", Type::i64, {1}),
                                   .velocity = state("velocity")});
  layer.values["schedule"] = Array::of<float>({0.3F, 0.5F}).reshaped({1, 2});
  layer.values["velocity"] = Array::of(std::vector(count, velocity));
  return layer;
}

TEST_F(CpuThreads, DenormalsAreFlushedOnEveryThread) {
#if !defined(__x86_64__) && !defined(__aarch64__)
  GTEST_SKIP() << "this architecture has no mode that flushes them";
#endif
  const LayerCase layer = decay_of(FLT_MIN);
  ASSERT_EQ(run(layer, *conformance::open_reference()).state["velocity"].as<float>()[0],
            FLT_MIN / 2);
  for (const uint32_t threads : {1, 4}) {
    const Array velocity = std::move(run(layer, *open_cpu(threads)).state["velocity"]);
    EXPECT_TRUE(
        std::ranges::equal(velocity.bytes(), Array::zeros(Type::f32, velocity.shape()).bytes()));
  }
}

TEST_F(CpuThreads, TheCallersFloatingPointStateIsNeitherUsedNorChanged) {
  const LayerCase layer = decay_of(0.7F);
  const Values usual = run(layer, *open_cpu(1)).state;
  for (const uint32_t threads : {1, 4}) {
    std::fesetround(threads == 1 ? FE_UPWARD : FE_DOWNWARD);
    const Values got = run(layer, *open_cpu(threads)).state;
    const int rounding = std::fegetround();
    const volatile float smallest = FLT_MIN;
    const volatile float denormal = smallest / 2;
    std::fesetround(FE_TONEAREST);
    EXPECT_EQ(rounding, threads == 1 ? FE_UPWARD : FE_DOWNWARD);
    EXPECT_EQ(denormal * 2, FLT_MIN);
    EXPECT_TRUE(agree(got, usual, exactly));
  }
}

// ---- Options ----

TEST(CpuOptions, TargetChoosesTheKernelsAndTheFastestIsTheDefault) {
  const LayerCase layer = linear_case(0);
  EXPECT_TRUE(run(layer, *open_cpu(1)).explanation.starts_with("kernels: " + targets().front()));
  for (const std::string& target : targets()) {
    EXPECT_TRUE(run(layer, *open_cpu(1, {{"target", target}}))
                    .explanation.starts_with("kernels: " + target));
  }
}

TEST(CpuOptions, WithoutFusionLinearLayersGoToOpenBlasAndNotToItsPentiumKernels) {
  const LayerCase layer = linear_case(1);
  const Outcome got = run(layer, *open_cpu(2, {{"fuse", "false"}}));
  EXPECT_TRUE(contains(got.explanation, "OpenBLAS")) << got.explanation;
  EXPECT_FALSE(contains(got.explanation, "packed")) << got.explanation;
  if (targets().front().starts_with("AVX")) {
    EXPECT_FALSE(contains(got.explanation, "Prescott")) << got.explanation;
  }
  EXPECT_TRUE(agree(got.state, run(layer, *conformance::open_reference()).state,
                    conformance::tolerance(TENON_PRECISION_FP32, 900)));
}

TEST(CpuOptions, BadOnesAreRefusedWithTheChoices) {
  EXPECT_TRUE(
      contains(refusal_of({{"target", "mmx"}}), "'mmx', but this CPU and build offer: auto"));
  EXPECT_TRUE(contains(refusal_of({{"fuse", "yes"}}), "'yes', but must be true or false"));
  EXPECT_TRUE(contains(refusal_of({{"speed", "11"}}), "unknown option 'speed'; the options are"));
}

}  // namespace
}  // namespace tenon::test
