#include "crew.hpp"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <numeric>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

namespace tenon::cpu {
namespace {

// The default floating-point state, but with denormals flushed: an optimizer's moments decay into
// them, and they are many times slower.
class FlushedDenormals {
 public:
  FlushedDenormals() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#elif defined(__aarch64__)
    constexpr uint64_t kFlushToZero = uint64_t{1} << 24U;
    asm volatile("msr fpcr, %0" : : "r"(kFlushToZero));
#endif
  }
  FlushedDenormals(const FlushedDenormals&) = delete;
  FlushedDenormals& operator=(const FlushedDenormals&) = delete;
  ~FlushedDenormals() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_{};
};

struct alignas(2 * kLineBytes) Counter {
  std::atomic<uint64_t> value = 0;
};

// Spins for about the length of a short task. After that the awaited thread may be one that lacks
// a core, so this one offers its own, and in the end sleeps.
void wait_for(const Counter& counter, uint64_t value) {
  using namespace std::chrono_literals;
  const auto reached = [&] { return counter.value.load(std::memory_order_acquire) >= value; };
  for (int spin = 0; spin < 512; ++spin) {
    if (reached()) return;
#if defined(__x86_64__)
    _mm_pause();
#endif
  }
  const auto patience = std::chrono::steady_clock::now() + 1ms;
  while (!reached()) {
    if (std::chrono::steady_clock::now() < patience) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(100us);
    }
  }
}

// Every task of a launch has a ticket, counted from 0 through all phases and rounds. Nothing is
// reset between phases, so a member that falls behind finds only tickets that are gone.
class Launch {
 public:
  Launch(std::span<const Index> tasks, uint64_t rounds, Index members, const Crew::Work& work)
      : tasks_(tasks),
        per_round_(std::accumulate(tasks.begin(), tasks.end(), Index{0})),
        rounds_(rounds),
        next_(members),
        work_(work) {}

  void join(Index member) noexcept {
    const FlushedDenormals flushed;
    for (uint64_t round = 0; round < rounds_; ++round) {
      round = std::max(round, std::min(done_.value / per_round_, rounds_ - 1));
      uint64_t first = round * per_round_;
      for (Index phase = 0; phase < std::ssize(tasks_); first += tasks_[phase++]) {
        wait_for(done_, first);
        help_with(phase, first, member);
      }
    }
  }

 private:
  void help_with(Index phase, uint64_t first, Index member) {
    const Index members = std::ssize(next_);
    const Index tasks = tasks_[phase];
    for (Index turn = 0; turn < members; ++turn) {
      const Index owner = (member + turn) % members;
      const uint64_t begin = first + ceil_div(tasks * owner, members);
      const uint64_t end = first + ceil_div(tasks * (owner + 1), members);
      if (begin == end) continue;
      std::atomic<uint64_t>& next = next_[owner].value;
      uint64_t finished = 0;
      for (uint64_t seen = next.load(std::memory_order_relaxed); seen < end;) {
        const uint64_t ticket = std::max(seen, begin);
        if (!next.compare_exchange_weak(seen, ticket + 1, std::memory_order_relaxed)) continue;
        work_(phase, static_cast<Index>(ticket - first), member);
        ++finished;
        seen = ticket + 1;
      }
      if (finished > 0 && done_.value.fetch_add(finished) + finished == first + tasks) return;
    }
  }

  Counter done_;
  std::span<const Index> tasks_;
  uint64_t per_round_;
  uint64_t rounds_;
  std::vector<Counter> next_;  // by member: the first ticket of its own that nobody has taken
  const Crew::Work& work_;
};

}  // namespace

struct Crew::Threads {
  tbb::task_arena arena;
};

Crew::Crew(Index size) : size_(size) {
  // Asked for more threads than it will give, oneTBB prints a warning.
  const auto limit = static_cast<Index>(
      tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
  threads_ = std::make_unique<Threads>();
  if (size > 1) threads_->arena.initialize(static_cast<int>(std::min(size, limit)));
}

Crew::~Crew() = default;

void Crew::run(std::span<const Index> tasks, uint64_t rounds, Index members, const Work& work) {
  if (tasks.empty()) return;
  Launch launch(tasks, rounds, members, work);
  if (members == 1) return launch.join(0);
  threads_->arena.execute([&] {
    tbb::task_group group;
    for (Index member = 1; member < members; ++member) {
      group.run([&launch, member] { launch.join(member); });
    }
    launch.join(0);
    group.wait();
  });
}

}  // namespace tenon::cpu
