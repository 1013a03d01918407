// A job on a backend: its state, its plans, and its place in the run. It writes no files.
#pragma once

#include <memory>
#include <optional>

#include "runtime/plan.hpp"
#include "storage/log.hpp"
#include "train/job.hpp"
#include "train/steps.hpp"

namespace tenon {

// What the job's config asks for, open and able to run it.
Backends open_backends(const Job& job, const Notes& note);

class Trainer {
 public:
  // The job must outlive the trainer, which may use its data in place.
  Trainer(const Job& job, Backends backends);

  // Takes up to `steps` steps, but not past the end of an epoch, and waits for them. Returns the
  // metrics of that epoch so far. Throws if a loss was not finite.
  Metrics train(int64_t steps);

  Metrics validate();

  [[nodiscard]] int64_t step() const { return step_; }
  [[nodiscard]] Tensors weights() const;
  [[nodiscard]] const Backend& backend() const { return *backends_.primary; }
  [[nodiscard]] State& state() { return state_; }
  [[nodiscard]] const Plan& training_plan() const { return *training_.full; }

 private:
  // One pass over a split: whole batches, then perhaps a short one.
  struct Batches {
    int64_t rows = 0;
    int64_t size = 1;
    std::unique_ptr<Plan> full, last;

    [[nodiscard]] int64_t count() const { return (rows + size - 1) / size; }
    void launch(int64_t first, int64_t end) const;
  };

  void load_state();
  Batches plan(int64_t rows, int64_t size, Program (*make_step)(const Job&, int64_t));
  void begin_epoch();
  void rewind(const state_name::Split& split);
  [[nodiscard]] Metrics metrics(const state_name::Split& split, int64_t rows) const;

  const Job& job_;
  Backends backends_;
  State state_;
  Batches training_, validation_;
  int64_t step_ = 0;
};

}  // namespace tenon
