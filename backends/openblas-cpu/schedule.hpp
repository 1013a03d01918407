// Arranges steps into as few phases as their dependencies allow, and assigns memory to every slot.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "step.hpp"
#include "thread_pool.hpp"

namespace tenon::cpu {

using Times = std::vector<std::pair<std::string, double>>;  // seconds, by the name of the work

class Schedule {
 public:
  // The schedule gives the same results as running the steps in order.
  Schedule(std::vector<Step> steps, std::vector<Storage> slots, Index threads);

  [[nodiscard]] size_t scratch_bytes() const { return shared_bytes_ + threads_ * thread_bytes_; }
  // If `times` is not null, it receives the time of each step.
  void run(ThreadPool& thread_pool, std::byte* scratch, uint64_t rounds, Times* times);
  [[nodiscard]] std::vector<std::string> describe() const;

 private:
  // One step, or row steps that run back to back on each `block` of rows.
  struct Job {
    std::vector<const Step*> steps;
    Index tasks = 0;
    Index block = 0;
    Index parts = 1;  // of each task, if there is one step
  };

  struct JobTask {
    const Job* job;
    Index index;  // counts the parts of all its tasks
  };

  // A slot that only one job uses, and only by row, is kept by each thread for one block of rows.
  // Other slots that are used only by row are cut into groups of rows, about one for each thread.
  // Memory is then reused for the same group, and so stays in the caches of one core.
  enum class Region : uint8_t { kShared, kGroups, kThreads };
  struct Placement {
    Region region = Region::kShared;
    size_t offset = 0;
  };

  void group_into_jobs();
  void split_into_tasks(Job& job) const;
  [[nodiscard]] std::vector<Job> split_into_parts(const Job& job, Index threads) const;
  [[nodiscard]] Index cycles_with_traffic(std::span<const Step* const> steps) const;
  [[nodiscard]] std::vector<JobTask> order_tasks(const std::vector<Job>& jobs) const;
  void place_slots();
  void resolve(std::byte* scratch);
  // `seconds` is indexed by step, and may be null.
  void run_task(Index phase, Index task, Index thread, double* seconds) const;

  std::vector<Step> steps_;
  std::vector<Storage> slots_;
  std::vector<std::vector<Job>> phases_;
  std::vector<std::vector<JobTask>> orders_;  // by phase
  std::vector<Index> tasks_;                  // their sizes
  std::vector<Placement> placements_;
  Index threads_ = 1;
  Index cost_ = 1;  // the cycles of one round

  // Scratch space holds each group's slots, the shared ones, then each thread's slots and
  // workspace.
  Index groups_ = 1;
  Index group_bytes_ = 0;
  size_t shared_bytes_ = 0;  // with the groups'
  size_t workspace_offset_ = 0;
  size_t thread_bytes_ = 0;
  std::byte* scratch_ = nullptr;
  std::vector<Address> addresses_;  // [thread, slot]
};

}  // namespace tenon::cpu
