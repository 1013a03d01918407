#include "train/run.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "config/yaml.hpp"
#include "storage/model_file.hpp"
#include "storage/run_folder.hpp"
#include "storage/whole_file.hpp"

namespace tenon {
namespace {

// How many steps to launch at once: enough to keep a device busy, few enough to show progress.
class Slices {
 public:
  [[nodiscard]] int64_t next() const { return steps_; }

  void took(int64_t steps, double seconds) {
    const double fitting = static_cast<double>(steps) * target_seconds / std::max(seconds, 1e-6);
    steps_ = std::clamp<int64_t>(std::llround(fitting), 1, 4 * steps_);
  }

 private:
  static constexpr double target_seconds = 0.1;
  int64_t steps_ = 1;
};

class Loop {
 public:
  Loop(const Job& job, Trainer& trainer, const RunOptions& options, Observer& observer)
      : job_(job), trainer_(trainer), options_(options), observer_(observer) {}

  EpochRecord epoch(int64_t number, std::vector<double>& first_losses) {
    Metrics so_far;
    while (trainer_.step() < number * job_.steps_per_epoch()) {
      const int64_t before = trainer_.step();
      const Stopwatch slice;
      const Metrics after = trainer_.train(slice_steps());
      slices_.took(trainer_.step() - before, slice.seconds());
      if (before < options_.single_steps) first_losses.push_back(step_loss(so_far, after));
      so_far = after;
      observer_.progressed({number, trainer_.step(), job_.config.epochs * job_.steps_per_epoch(),
                            clock_.seconds(), so_far});
    }
    std::optional<Metrics> validation;
    if (job_.data.validation) validation = trainer_.validate();
    return {number, trainer_.step(), clock_.seconds(), so_far, validation};
  }

 private:
  [[nodiscard]] int64_t slice_steps() const {
    if (trainer_.step() < options_.single_steps) return 1;
    if (options_.report_every == 0) return slices_.next();
    return std::min(slices_.next(),
                    options_.report_every - trainer_.step() % options_.report_every);
  }

  const Job& job_;
  Trainer& trainer_;
  const RunOptions& options_;
  Observer& observer_;
  Slices slices_;
  Stopwatch clock_;
};

// The first epoch holds the warm-up, so it only counts when it is the only one.
double typical(std::vector<double> seconds) {
  if (seconds.size() > 1) seconds.erase(seconds.begin());
  std::ranges::sort(seconds);
  return (seconds[seconds.size() / 2] + seconds[(seconds.size() - 1) / 2]) / 2;
}

// No loss has seen the last update, unless validation did.
Tensors finite(Tensors weights) {
  for (const auto& [name, values] : weights) {
    if (std::ranges::all_of(values.as<float>(), [](float x) { return std::isfinite(x); })) continue;
    throw Error(Fault::failed, name + " is not finite after the last step", "lower optimizer.lr");
  }
  return weights;
}

}  // namespace

double step_loss(const Metrics& before, const Metrics& after) {
  if (after.rows <= before.rows) return after.loss();  // it began a new epoch
  return Metrics{after.loss_sum - before.loss_sum, 0, after.rows - before.rows}.loss();
}

RunResult run(const Job& job, const RunOptions& options, Observer& observer) {
  const Stopwatch whole;
  Trainer trainer(job, open_backends(job, observer.notes()));
  // Only now, so that a run that cannot start leaves no folder and replaces no other.
  const RunFolder folder(options.folder ? *options.folder : RunFolder::next_numbered(),
                         options.overwrite);
  folder.write_config(to_yaml(job.config.resolved));

  const Backend& backend = trainer.backend();
  RunResult result{backend.name(), backend.device(), backend.threads(),
                   trainer.training_plan().shares(), folder.path()};
  result.startup_seconds = job.load_seconds + whole.seconds();
  observer.started(job, trainer);

  Loop loop(job, trainer, options, observer);
  std::vector<double> epoch_seconds;
  for (int64_t epoch = 1; epoch <= job.config.epochs; ++epoch) {
    const Stopwatch watch;
    result.epochs.push_back(loop.epoch(epoch, result.first_losses));
    epoch_seconds.push_back(watch.seconds());
    write_whole(folder.log(), log_json(result.epochs));
    observer.finished_epoch(result.epochs.back());
  }
  write_model(folder.model(), finite(trainer.weights()), job.config.model.written, job.data);
  result.epoch_seconds = typical(epoch_seconds);
  result.total_seconds = job.load_seconds + whole.seconds();
  return result;
}

}  // namespace tenon
