#include "train/run.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/text.hpp"
#include "config/yaml.hpp"
#include "storage/model_file.hpp"
#include "storage/run_folder.hpp"
#include "storage/whole_file.hpp"
#include "train/resuming.hpp"

namespace tenon {
namespace {

namespace fs = std::filesystem;
using Occupant = RunFolder::Occupant;

// The first epoch holds the warm-up, so it only counts when it is the only one.
double typical(std::vector<double> seconds) {
  if (seconds.empty()) return 0;
  if (seconds.size() > 1) seconds.erase(seconds.begin());
  std::ranges::sort(seconds);
  return (seconds[seconds.size() / 2] + seconds[(seconds.size() - 1) / 2]) / 2;
}

// Writes a run's files, and none that would replace a good one with one that has diverged.
class Recorder {
 public:
  Recorder(const Job& job, const Trainer& trainer, const RunFolder& folder)
      : job_(job), trainer_(trainer), folder_(folder) {}

  void config() const { folder_.write_config(to_yaml(job_.config.resolved)); }
  void log(const Position& position) const { write_whole(folder_.log(), log_json(position.log)); }

  void snapshot(const Position& position) {
    if (data_.empty()) data_ = fingerprint(job_.data);
    write_snapshot(snapshot_file(folder_.path(), position.step),
                   {position, finite(trainer_.learned()), to_yaml(job_.config.resolved), data_});
    folder_.prune_snapshots(position.step, job_.config.output.keep);
  }

  // The model first, so that a snapshot of the last epoch implies it.
  void finish(const Position& position) {
    write_model(folder_.model(), finite(trainer_.weights()), job_.config.model.written, job_.data);
    snapshot(position);
  }

 private:
  // No loss has seen the last update, unless validation did.
  [[nodiscard]] Tensors finite(Tensors tensors) const {
    for (const auto& [name, values] : tensors) {
      if (all_finite(values)) continue;
      throw Error(Fault::failed,
                  fmt::format("{} is not finite after step {}", name, trainer_.step()),
                  "lower optimizer.lr");
    }
    return tensors;
  }

  const Job& job_;
  const Trainer& trainer_;
  const RunFolder& folder_;
  std::string data_;
};

bool is_in(const Snapshot& snapshot, const fs::path& folder) {
  std::error_code missing;
  return fs::equivalent(fs::absolute(snapshot.file).parent_path(), folder, missing);
}

fs::path choose_folder(const RunOptions& options, const std::optional<Snapshot>& snapshot) {
  if (options.folder) return *options.folder;
  // Through no link, since result/latest may move on while this run lasts.
  if (snapshot) return fs::proximate(fs::canonical(fs::absolute(snapshot->file).parent_path()));
  return RunFolder::next_numbered();
}

void note_resuming(const Snapshot& snapshot, const RunFolder& folder, Observer& observer) {
  const int64_t step = snapshot.position.step;
  observer.note(fmt::format("going on from {}, after {} and {}", snapshot.file.string(),
                            counted(std::ssize(snapshot.position.log), "whole epoch"),
                            counted(step, "step")));
  const auto files = snapshot_files(folder.path());
  if (files.upper_bound(step) == files.end()) return;
  observer.note(fmt::format("this run's next snapshot will replace those after step {} in {}", step,
                            folder.path().string()));
}

void train(const Job& job, Loop& loop, Recorder& recorder, Observer& observer, RunResult& result) {
  const Position& position = loop.position();
  const int64_t every = job.config.output.snapshot_every;
  std::vector<double> epoch_seconds;
  while (std::ssize(position.log) < job.config.epochs) {
    const Stopwatch watch;
    if (!loop.finish_epoch()) break;
    epoch_seconds.push_back(watch.seconds());
    recorder.log(position);
    const int64_t epoch = std::ssize(position.log);
    if (every > 0 && epoch % every == 0 && epoch < job.config.epochs) recorder.snapshot(position);
    observer.finished_epoch(position.log.back());
  }
  result.epoch_seconds = typical(epoch_seconds);
  if (std::ssize(position.log) < job.config.epochs) return recorder.snapshot(position);
  recorder.finish(position);
}

}  // namespace

RunResult run(const Job& job, const RunOptions& options, Observer& observer) {
  const Stopwatch whole;
  std::optional<Snapshot> snapshot;
  if (options.resume) {
    snapshot = read_snapshot(*options.resume, observer.notes());
    check_resumable(*snapshot, job, observer.notes());
  }
  Trainer trainer(job, open_backends(job, observer.notes()));
  if (snapshot) trainer.restore(*snapshot);
  const Position start = snapshot ? snapshot->position : Position{};

  // Only now, so that a run that cannot start leaves no folder and replaces no other.
  const fs::path path = choose_folder(options, snapshot);
  const bool in_place = snapshot && is_in(*snapshot, path);
  const Occupant other_run = options.overwrite ? Occupant::replace : Occupant::refuse;
  const RunFolder folder(path, in_place ? Occupant::resume : other_run);
  const bool complete =
      in_place && std::ssize(start.log) >= job.config.epochs && fs::exists(folder.model());
  Recorder recorder(job, trainer, folder);
  if (complete) {
    observer.note(fmt::format("this run has had {}, so there is nothing to do; -e sets a new total",
                              counted(std::ssize(start.log), "epoch")));
  } else {
    if (snapshot) note_resuming(*snapshot, folder, observer);
    recorder.config();
    recorder.log(start);
  }
  snapshot.reset();

  const Backend& backend = trainer.backend();
  RunResult result{backend.name(), backend.device(), backend.threads(),
                   trainer.training_plan().shares(), folder.path()};
  result.startup_seconds = job.load_seconds + whole.seconds();
  observer.started(job, trainer);
  for (const EpochRecord& record : start.log) observer.finished_epoch(record);

  Loop loop(job, trainer, start, options.pacing, observer);
  if (!complete) train(job, loop, recorder, observer, result);
  result.step = loop.position().step;
  result.epochs = loop.position().log;
  result.finished = std::ssize(result.epochs) >= job.config.epochs;
  result.first_losses = loop.first_losses();
  result.total_seconds = job.load_seconds + whole.seconds();
  return result;
}

}  // namespace tenon
