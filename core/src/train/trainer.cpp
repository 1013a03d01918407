#include "train/trainer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "base/machine.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace tenon {
namespace {

uint64_t bytes_in(const Program& program, uint32_t role) {
  uint64_t bytes = 0;
  for (Tensor tensor : program.tensors()) bytes += tensor->role == role ? bytes_of(tensor) : 0;
  return bytes;
}

// Validation needs no particular batch, so it takes a large one, within a budget for activations.
int64_t validation_batch(const Job& job, DeviceKind device) {
  const bool gpu = device == DeviceKind::gpu;
  const uint64_t budget = uint64_t{gpu ? 512U : 16U} << 20U;
  const uint64_t per_row = bytes_in(validation_step(job, 1), TENON_TEMPORARY);
  const auto fitting = static_cast<int64_t>(std::min<uint64_t>(budget / per_row, gpu ? 1024 : 256));
  return std::min(std::max(fitting, job.batch_size()), job.data.validation->rows());
}

void note_stray_options(const BackendRequest& request, const std::string& chosen,
                        const Notes& note) {
  for (const auto& entry : request.options) {
    const std::string& name = entry.first;
    if (name == chosen || std::ranges::count(backend_names(request.folders), name) != 0) continue;
    note(fmt::format("backend_options.{} has no effect: no backend here has that name", name));
  }
}

}  // namespace

Backends open_backends(const Job& job, const Notes& note) {
  const Program step = training_step(job, job.batch_size());
  Backends backends = select_backends(job.config.backend, step, note);
  note_stray_options(job.config.backend, backends.primary->name(), note);
  if (backends.primary->device().kind == DeviceKind::cpu) {
    require_memory(bytes_in(step, TENON_STATE) + bytes_in(step, TENON_TEMPORARY),
                   "a training step of " + counted(job.batch_size(), "row"),
                   "try a smaller batch or model");
  }
  return backends;
}

Trainer::Trainer(const Job& job, Backends backends)
    : job_(job),
      backends_(std::move(backends)),
      state_(*backends_.primary, backends_.fallback.get()) {
  load_state();
  training_ = plan(job.data.train.rows(), job.batch_size(), training_step);
  if (job.data.validation) {
    validation_ = plan(job.data.validation->rows(), validation_batch(job, backend().device().kind),
                       validation_step);
  }
}

// Moments and counters are not here: state that nobody has written begins as zeros.
void Trainer::load_state() {
  const auto lend = [&](const state_name::Split& split, const Samples& samples) {
    state_.lend(split.inputs, samples.inputs);
    state_.lend(split.labels, samples.labels);
  };
  lend(state_name::train, job_.data.train);
  if (job_.data.validation) lend(state_name::validation, *job_.data.validation);

  const Preprocessing& input = job_.data.preprocessing;
  std::vector<float> scale;
  std::vector<float> shift;
  for (size_t c = 0; c < input.mean.size(); ++c) {
    scale.push_back(static_cast<float>(1 / (input.divisor * input.deviation[c])));
    shift.push_back(static_cast<float>((0 - input.mean[c]) / input.deviation[c]));
  }
  state_.write(state_name::scale, Array::of(scale));
  state_.write(state_name::shift, Array::of(shift));
  state_.set<int64_t>(state_name::first_bad_step, -1);

  int64_t index = 0;
  for (const Parameter& parameter : job_.model.parameters()) {
    if (job_.given_weights.empty()) {
      state_.write(parameter.name,
                   initial_values(parameter, index++, job_.config.model.init, job_.config.seed));
    } else {
      state_.write(parameter.name, job_.given_weights.at(parameter.name));
    }
  }
}

Trainer::Batches Trainer::plan(int64_t rows, int64_t size,
                               Program (*make_step)(const Job&, int64_t)) {
  Batches batches{rows, size, std::make_unique<Plan>(state_, make_step(job_, size))};
  if (rows % size != 0) batches.last = std::make_unique<Plan>(state_, make_step(job_, rows % size));
  return batches;
}

void Trainer::Batches::launch(int64_t first, int64_t end) const {
  const int64_t whole = rows / size;
  full->launch(std::min(end, whole) - first);
  if (end > whole) last->launch(1);
}

void Trainer::rewind(const state_name::Split& split) {
  state_.set<int64_t>(split.cursor, 0);
  state_.set<double>(split.loss_sum, 0);
  state_.set<int64_t>(split.correct, 0);
}

void Trainer::begin_epoch() {
  const int64_t epoch = step_ / training_.count();
  const Config& config = job_.config;
  rewind(state_name::train);

  Array schedule(Type::f32, {training_.count(), 2});
  const std::span<float> cells = schedule.as<float>();
  const auto rate = static_cast<float>(config.optimizer.rate * config.schedule(epoch));
  for (size_t row = 0; row < cells.size(); row += 2) {
    cells[row] = rate;
    cells[row + 1] = static_cast<float>(config.optimizer.momentum);
  }
  state_.write(state_name::schedule, schedule);

  if (!config.data.shuffle) return;
  Array order(Type::i32, {training_.rows});
  const std::span<int32_t> rows = order.as<int32_t>();
  std::iota(rows.begin(), rows.end(), 0);
  Random(config.seed, Purpose::order, epoch).shuffle(rows);
  state_.write(state_name::order, order);
}

Metrics Trainer::train(int64_t steps) {
  const int64_t first = step_ % training_.count();
  const int64_t end = first + std::min(steps, training_.count() - first);
  if (first == 0) begin_epoch();
  training_.launch(first, end);
  step_ += end - first;

  const auto bad_step = state_.get<int64_t>(state_name::first_bad_step);
  if (bad_step >= 0) {
    throw Error(Fault::failed,
                fmt::format("the loss is not finite at step {} (epoch {})", bad_step + 1,
                            bad_step / training_.count() + 1),
                "lower optimizer.lr, or scale the inputs with data.mean and data.std");
  }
  return metrics(state_name::train, std::min(end * training_.size, training_.rows));
}

Metrics Trainer::validate() {
  rewind(state_name::validation);
  validation_.launch(0, validation_.count());
  if (state_.get<int64_t>(state_name::first_bad_step) >= 0) {
    throw Error(Fault::failed,
                fmt::format("the validation loss is not finite after step {}", step_),
                "lower optimizer.lr");
  }
  return metrics(state_name::validation, validation_.rows);
}

Metrics Trainer::metrics(const state_name::Split& split, int64_t rows) const {
  return {state_.get<double>(split.loss_sum), state_.get<int64_t>(split.correct), rows};
}

Tensors Trainer::weights() const {
  Tensors weights;
  for (const Parameter& parameter : job_.model.parameters()) {
    weights.emplace(parameter.name, state_.read(parameter.name));
  }
  return weights;
}

}  // namespace tenon
