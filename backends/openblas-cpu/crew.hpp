// Runs phases of independent tasks on oneTBB's threads, entering its scheduler once a launch: a
// phase may last a microsecond, which is less than a parallel_for costs.
//
// A phase ends when its tasks are done, not when every thread has arrived, and no thread leads.
// So a thread that the system has set aside delays the others only by the task that it holds.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "kernels/shapes.hpp"

namespace tenon::cpu {

class Crew {
 public:
  // Must not throw. `member` is below `members`, and no two running tasks have the same one.
  using Work = std::function<void(Index phase, Index task, Index member)>;

  explicit Crew(Index size);
  ~Crew();

  [[nodiscard]] Index size() const { return size_; }

  // Goes through the phases `rounds` times; phase p has tasks[p] tasks. Each member has first call
  // on the same part of every phase, so that data stays in its cache, and then helps the others.
  // Tasks run with denormals flushed to zero.
  void run(std::span<const Index> tasks, uint64_t rounds, Index members, const Work& work);

 private:
  struct Threads;
  Index size_;
  std::unique_ptr<Threads> threads_;
};

}  // namespace tenon::cpu
