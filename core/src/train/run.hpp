// A whole run: the epochs, their validation, and the files that they leave.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "storage/log.hpp"
#include "train/trainer.hpp"

namespace tenon {

struct Progress {
  int64_t epoch;  // from 1
  int64_t step;   // of the whole run, as is the total
  int64_t total_steps;
  double seconds;  // since the first step
  Metrics so_far;  // in this epoch
};

// Whoever shows a run. Called on the thread that runs it.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void note(const std::string& /*text*/) {}
  virtual void started(const Job& /*job*/, const Trainer& /*trainer*/) {}
  virtual void progressed(const Progress& /*progress*/) {}  // about ten times a second
  virtual void finished_epoch(const EpochRecord& /*record*/) {}

  Notes notes() {
    return [this](const std::string& text) { note(text); };
  }
};

struct RunOptions {
  std::optional<std::filesystem::path> folder;  // by default the next numbered one
  bool overwrite = false;
  int64_t report_every = 0;  // if not 0, progress is also reported at each multiple of this step
  int64_t single_steps = 0;  // how many first steps are taken alone, to record their losses
};

struct RunResult {
  std::string backend;
  Device device;
  uint32_t threads;
  std::vector<Share> shares;
  std::filesystem::path folder;
  std::vector<EpochRecord> epochs;
  std::vector<double> first_losses;
  double startup_seconds;  // loading the job, opening the backend and preparing the plans
  double epoch_seconds;    // the median, with validation, and without the first of several
  double total_seconds;
};

RunResult run(const Job& job, const RunOptions& options, Observer& observer);

// The mean loss of the step that gave `after`, where `before` is what the step before it gave.
double step_loss(const Metrics& before, const Metrics& after);

}  // namespace tenon
