#include "schedule.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <map>
#include <optional>

#include "support/arena.hpp"

namespace tenon::cpu {
namespace {

constexpr Index kMinTaskCycles = 4096;        // a smaller task is not worth another core
constexpr Index kMinPartCycles = 16384;       // a part must also pay for another phase
constexpr Index kMinParallelCycles = 131072;  // a shorter launch wakes no thread
constexpr Index kMinTasks = 4;                // takes priority over Step::rows_at_once
constexpr Index kMinorShare = 8;         // a step that is this much cheaper than another is minor
constexpr Index kBlockBytes = 16 << 10;  // of one slot; a step touches two or three
constexpr Index kAlignment = 2 * kLineBytes;
constexpr Index kPageBytes = 4096;  // stops prefetches across threads' memory

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The phases of the steps that have used each slot so far, going forwards or backwards in time.
class PhaseBounds {
 public:
  explicit PhaseBounds(size_t slots) : users_(slots) {}

  // Returns the nearest phase that `step` may have, or nullopt if it depends on none of them. A
  // step that depends only on the same rows may share their phase.
  [[nodiscard]] std::optional<Index> bound_for(const Step& step) const {
    std::optional<Index> bound;
    for (const Step::Use& use : step.uses) {
      const Index rows = use.by_row ? step.rows : 0;
      for (const Users& users : users_[use.slot]) {
        if (!use.writes && !users.write) continue;
        const Index phase = users.phase + (rows > 0 && rows == users.rows ? 0 : 1);
        bound = std::max(bound.value_or(phase), phase);
      }
    }
    return bound;
  }

  void add(const Step& step, Index phase) {
    for (const Step::Use& use : step.uses) {
      const Users added = {use.by_row ? step.rows : 0, use.writes, phase};
      std::vector<Users>& all = users_[use.slot];
      const auto same = std::ranges::find_if(all, [&](const Users& users) {
        return users.rows == added.rows && users.write == added.write;
      });
      if (same == all.end()) {
        all.push_back(added);
      } else {
        same->phase = std::max(same->phase, phase);
      }
    }
  }

 private:
  // The steps that use a slot in the same way.
  struct Users {
    Index rows;  // 0 unless they use it by row
    bool write;
    Index phase;  // the highest
  };

  std::vector<std::vector<Users>> users_;
};

// Schedules every step as early as possible. Row steps then move down to their first consumer, so
// that their output only has to live for one block. Counters that nothing reads move to the last
// phase. Row steps that share a phase also share a split into tasks, which decides how their sums
// round, so nothing here may depend on the number of threads, as a costly step's tasks do.
std::vector<Index> assign_phases(const std::vector<Step>& steps, size_t slots) {
  std::vector<Index> phase(steps.size());
  PhaseBounds earlier(slots);
  for (size_t at = 0; at < steps.size(); ++at) {
    earlier.add(steps[at], phase[at] = earlier.bound_for(steps[at]).value_or(0));
  }
  const Index last = steps.empty() ? 0 : *std::max_element(phase.begin(), phase.end());
  PhaseBounds later(slots);  // counted back from the last phase
  for (size_t at = steps.size(); at-- > 0;) {
    const std::optional<Index> bound = later.bound_for(steps[at]);
    const bool waits = steps[at].rows > 0 ? steps[at].timing != Step::Timing::kEarly
                                          : steps[at].timing == Step::Timing::kLate;
    if (waits && bound) phase[at] = last - *bound;
    const bool is_counter = steps[at].rows == 0 && steps[at].cost == 0 && steps[at].tasks == 1;
    if (is_counter && !bound) phase[at] = last;
    later.add(steps[at], last - phase[at]);
  }
  return phase;
}

// Tasks divide slots of one size alike. So if only those share memory, a core mostly writes lines
// that it was the last to use. That is worth a little more memory.
support::Arena pack_by_size(const std::vector<support::Lifetime>& lifetimes) {
  constexpr size_t kSpareBytes = 2 << 20;
  std::map<size_t, std::vector<size_t>> by_size;
  for (size_t i = 0; i < lifetimes.size(); ++i) by_size[lifetimes[i].bytes].push_back(i);
  const support::Arena tight = support::pack(lifetimes, kAlignment);
  support::Arena all = {.offsets = tight.offsets, .bytes = 0};
  for (const auto& [bytes, members] : by_size) {
    std::vector<support::Lifetime> own;
    for (const size_t i : members) own.push_back(lifetimes[i]);
    const support::Arena arena = support::pack(own, kAlignment);
    for (size_t i = 0; i < own.size(); ++i) all.offsets[members[i]] = all.bytes + arena.offsets[i];
    all.bytes += round_up(static_cast<Index>(arena.bytes), kAlignment);
  }
  return all.bytes <= tight.bytes + tight.bytes / 4 + kSpareBytes ? all : tight;
}

}  // namespace

Schedule::Schedule(std::vector<Step> steps, std::vector<Storage> slots, Index threads)
    : steps_(std::move(steps)), slots_(std::move(slots)), placements_(slots_.size()) {
  group_into_jobs();
  for (std::vector<Job>& jobs : std::exchange(phases_, {})) {
    const size_t first = phases_.size();
    for (Job& job : jobs) {
      split_into_tasks(job);
      size_t phase = first;
      for (Job& stage : split_into_parts(job, threads)) {
        if (phase == phases_.size()) phases_.emplace_back();
        phases_[phase++].push_back(std::move(stage));
      }
    }
  }
  for (const std::vector<Job>& jobs : phases_) {
    for (const Job& job : jobs) {
      threads_ = std::max(threads_, std::min(job.tasks * job.parts, threads));
    }
  }
  for (const std::vector<Job>& jobs : phases_) {
    tasks_.push_back(std::ssize(orders_.emplace_back(order_tasks(jobs))));
  }
  for (const Step& step : steps_) cost_ += step.cost * std::max<Index>(step.rows, 1);
  place_slots();
}

void Schedule::group_into_jobs() {
  const std::vector<Index> phase = assign_phases(steps_, slots_.size());
  std::map<std::pair<Index, Index>, size_t> row_jobs;  // by phase and rows
  for (size_t at = 0; at < steps_.size(); ++at) {
    phases_.resize(std::max<Index>(std::ssize(phases_), phase[at] + 1));
    std::vector<Job>& jobs = phases_[phase[at]];
    const Step& step = steps_[at];
    size_t job = jobs.size();
    if (step.rows > 0) job = row_jobs.try_emplace({phase[at], step.rows}, job).first->second;
    (job < jobs.size() ? jobs[job] : jobs.emplace_back()).steps.push_back(&step);
  }
  std::erase_if(phases_, [](const std::vector<Job>& jobs) { return jobs.empty(); });
}

void Schedule::split_into_tasks(Job& job) const {
  const Index rows = job.steps.front()->rows;
  job.tasks = job.steps.front()->tasks;
  if (rows == 0) return;
  Index cost = 0;
  Index widest = 1;
  const Index most_cost = std::ranges::max(job.steps, {}, &Step::cost)->cost;
  for (const Step* step : job.steps) {
    job.tasks = std::min(job.tasks, step->tasks);
    // A minor step, such as a classifier after convolutions, goes along with the others' blocks.
    if (step->cost * kMinorShare >= most_cost) job.block = std::max(job.block, step->rows_at_once);
    cost += step->cost;
    for (const Step::Use& use : step->uses) {
      if (use.by_row) widest = std::max(widest, slots_[use.slot].row_bytes);
    }
  }
  // A power of two divides evenly among the usual numbers of threads.
  const Index by_blocks = std::max(rows / job.block, std::min(rows, kMinTasks));
  const Index most = std::min({job.tasks, by_blocks, rows * cost / kMinTaskCycles});
  job.tasks = static_cast<Index>(std::bit_floor<uint64_t>(std::max<Index>(most, 1)));
  job.block = std::min(std::max(job.block, kBlockBytes / widest), ceil_div(rows, job.tasks));
}

// Returns the job as consecutive stages. Where it has too few tasks for the threads, each step that
// can be cut into parts becomes a stage of its own, and gets the same calls as before. Consecutive
// steps that allow any split become a stage with more tasks.
std::vector<Schedule::Job> Schedule::split_into_parts(const Job& job, Index threads) const {
  if (job.tasks >= threads) return {job};
  const Index rows = job.steps.front()->rows;
  const Index tasks = std::has_single_bit<uint64_t>(threads) ? threads : 2 * threads;
  const Index wanted = Part::ways(2 * ceil_div(tasks, job.tasks) - 1);
  const auto ways_worth = [&](Index row_cycles, Index least) {
    return std::min(wanted, Part::ways(row_cycles * rows / job.tasks / least));
  };
  const auto parts_of = [&](const Step* step) {
    return std::min(step->parts, ways_worth(step->cost, kMinPartCycles));
  };
  const auto takes_more = [&](const Step* step) { return step->any_split && parts_of(step) == 1; };
  std::vector<Job> stages;
  for (auto first = job.steps.begin(); first != job.steps.end();) {
    const std::span steps(
        first, std::max(first + 1, std::find_if_not(first, job.steps.end(), takes_more)));
    const Index least = steps.size() == job.steps.size() ? kMinTaskCycles : kMinPartCycles;
    const Index more = takes_more(*first) ? ways_worth(cycles_with_traffic(steps), least) : 1;
    const Index own = std::max(job.tasks, std::min(job.tasks * more, Part::ways(rows)));
    const Index parts = parts_of(*first);
    if (stages.empty() || parts > 1 || stages.back().parts > 1 || stages.back().tasks != own) {
      stages.push_back({.tasks = own, .block = job.block, .parts = parts});
    }
    stages.back().steps.insert(stages.back().steps.end(), steps.begin(), steps.end());
    first += std::ssize(steps);
  }
  return stages;
}

// The cycles for one row. Among many threads, its operands mostly come from other cores' caches.
Index Schedule::cycles_with_traffic(std::span<const Step* const> steps) const {
  constexpr Index kBytesInCycle = 8;
  Index cycles = 0;
  for (const Step* step : steps) {
    cycles += step->cost;
    for (const Step::Use& use : step->uses) {
      if (use.by_row) cycles += slots_[use.slot].row_bytes / kBytesInCycle;
    }
  }
  return cycles;
}

// A thread starts on a range of a phase's tasks. That range gets the same share of every job, whose
// data the thread then has in its cache, with the longest tasks first.
std::vector<Schedule::JobTask> Schedule::order_tasks(const std::vector<Job>& jobs) const {
  std::vector<JobTask> order;
  std::vector<Index> cycles;  // of one task, by job
  for (const Job& job : jobs) {
    const Index tasks = job.tasks * job.parts;
    for (Index index = 0; index < tasks; ++index) order.push_back({&job, index});
    Index total = 0;
    for (const Step* step : job.steps) total += step->cost * std::max<Index>(step->rows, 1);
    cycles.push_back(total / tasks);
  }
  std::ranges::stable_sort(order, {}, [](const JobTask& task) {
    return (static_cast<double>(task.index) + 0.5) /
           static_cast<double>(task.job->tasks * task.job->parts);
  });
  for (Index thread = 0; thread < threads_; ++thread) {
    const Range own = ThreadPool::own_tasks(std::ssize(order), thread, threads_);
    std::ranges::stable_sort(
        order.begin() + own.first, order.begin() + own.end, {},
        [&](const JobTask& task) { return std::pair(-cycles[task.job - jobs.data()], task.job); });
  }
  return order;
}

void Schedule::place_slots() {
  struct Usage {
    support::Lifetime phases;
    support::Lifetime steps;
    const Job* only_job;  // null unless one job uses the slot, and only by row
    bool in_groups = true;

    [[nodiscard]] Region region() const {
      if (only_job != nullptr) return Region::kThreads;
      return in_groups ? Region::kGroups : Region::kShared;
    }
  };
  groups_ = Part::ways(threads_);
  std::vector<std::optional<Usage>> usages(slots_.size());
  size_t step_number = 0;
  Index workspace = 0;
  for (size_t phase = 0; phase < phases_.size(); ++phase) {
    for (const Job& job : phases_[phase]) {
      for (const Step* step : job.steps) {
        workspace = std::max(workspace, step->workspace);
        ++step_number;
        for (const Step::Use& use : step->uses) {
          if (slots_[use.slot].fixed != nullptr) continue;
          std::optional<Usage>& usage = usages[use.slot];
          if (!usage) usage = {{.first = phase}, {.first = step_number}, &job};
          usage->phases.last = phase;
          usage->steps.last = step_number;
          if (!use.by_row || usage->only_job != &job) usage->only_job = nullptr;
          usage->in_groups &= groups_ > 1 && use.by_row && job.tasks >= groups_ &&
                              step->rows == slots_[use.slot].rows && step->rows % groups_ == 0;
        }
      }
    }
  }

  const auto pack = [&](Region region) {
    std::vector<support::Lifetime> lifetimes;
    std::vector<size_t> packed;
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      const std::optional<Usage>& usage = usages[slot];
      if (!usage || usage->region() != region) continue;
      const bool per_thread = usage->only_job != nullptr;
      const Index rows = per_thread ? usage->only_job->block
                                    : slots_[slot].rows / (usage->in_groups ? groups_ : 1);
      lifetimes.push_back(per_thread ? usage->steps : usage->phases);
      lifetimes.back().bytes = rows * slots_[slot].row_bytes;
      packed.push_back(slot);
    }
    const support::Arena arena =
        region == Region::kShared ? pack_by_size(lifetimes) : support::pack(lifetimes, kAlignment);
    for (size_t i = 0; i < packed.size(); ++i) placements_[packed[i]] = {region, arena.offsets[i]};
    return static_cast<Index>(arena.bytes);
  };
  group_bytes_ = round_up(pack(Region::kGroups), kPageBytes);
  shared_bytes_ = groups_ * group_bytes_ + round_up(pack(Region::kShared), kPageBytes);
  const Index thread_slots = pack(Region::kThreads);
  workspace_offset_ = thread_slots;
  thread_bytes_ = round_up(thread_slots + workspace * Index{sizeof(float)}, kPageBytes);
  addresses_.resize(threads_ * slots_.size());
}

void Schedule::resolve(std::byte* scratch) {
  scratch_ = scratch;
  auto address = addresses_.begin();
  for (Index thread = 0; thread < threads_; ++thread) {
    std::byte* per_thread = scratch + shared_bytes_ + thread * thread_bytes_;
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      const Storage& storage = slots_[slot];
      const Placement& placement = placements_[slot];
      if (placement.region == Region::kThreads) {
        *address++ = {per_thread + placement.offset, 0};
      } else if (placement.region == Region::kGroups) {
        *address++ = {scratch + placement.offset, storage.row_bytes,
                      group_bytes_ - storage.rows / groups_ * storage.row_bytes};
      } else {
        std::byte* shared = scratch + groups_ * group_bytes_ + placement.offset;
        *address++ = {storage.fixed != nullptr ? storage.fixed : shared, storage.row_bytes};
      }
    }
  }
}

void Schedule::run(ThreadPool& thread_pool, std::byte* scratch, uint64_t rounds, Times* times) {
  if (scratch != scratch_ || scratch == nullptr) resolve(scratch);
  const Index threads = std::cmp_greater(rounds, kMinParallelCycles / cost_) ? threads_ : 1;
  if (times == nullptr) {
    return thread_pool.run(tasks_, rounds, threads, [this](Index phase, Index task, Index thread) {
      run_task(phase, task, thread, nullptr);
    });
  }
  const Index pitch = std::ssize(steps_) + kLine;  // threads share no cache line
  std::vector<double> seconds(threads * pitch);
  double rest = seconds_of([&] {
    thread_pool.run(tasks_, rounds, threads, [&](Index phase, Index task, Index thread) {
      run_task(phase, task, thread, &seconds[thread * pitch]);
    });
  });
  for (Index at = 0; at < std::ssize(steps_); ++at) {
    double total = 0;
    for (Index thread = 0; thread < threads; ++thread) total += seconds[thread * pitch + at];
    rest -= times->emplace_back(steps_[at].name, total / static_cast<double>(threads)).second;
  }
  times->emplace_back("between tasks", std::max(rest, 0.0));
}

void Schedule::run_task(Index phase, Index task, Index thread, double* seconds) const {
  const Job* job = orders_[phase][task].job;
  const Index index = orders_[phase][task].index;
  const Part part(index % job->parts, job->parts);
  task = index / job->parts;
  std::byte* workspace = scratch_ + shared_bytes_ + thread * thread_bytes_ + workspace_offset_;
  Task call = {.index = task,
               .count = job->tasks,
               .first_call = true,
               .group = task * groups_ / job->tasks,
               .part = part,
               .workspace = Workspace(reinterpret_cast<float*>(workspace)),
               .addresses = addresses_.data() + thread * slots_.size()};
  const Index rows = job->steps.front()->rows;
  const auto run_steps = [&] {
    for (const Step* step : job->steps) {
      if (seconds == nullptr) {
        step->run(call);
      } else {
        seconds[step - steps_.data()] += seconds_of([&] { step->run(call); });
      }
    }
  };
  if (rows == 0) return run_steps();

  const Index end = rows * (task + 1) / job->tasks;
  for (call.first = rows * task / job->tasks; call.first < end; call.first += job->block) {
    call.rows = std::min(job->block, end - call.first);
    run_steps();
    call.first_call = false;
  }
}

std::vector<std::string> Schedule::describe() const {
  std::vector<std::string> lines;
  for (const std::vector<Job>& jobs : phases_) {
    std::string line = "phase " + std::to_string(lines.size() + 1) + ":";
    for (const Job& job : jobs) {
      for (const Step* step : job.steps) {
        line += (step == job.steps.front() ? " " : " > ") + step->name;
      }
      const Index tasks = job.tasks * job.parts;
      if (tasks > 1) line += " (" + std::to_string(tasks) + " tasks)";
      if (&job != &jobs.back()) line += ";";
    }
    lines.push_back(line);
  }
  lines.push_back("threads: " + std::to_string(threads_) +
                  ", scratch memory: " + std::to_string(scratch_bytes() / 1024) + " KiB");
  return lines;
}

}  // namespace tenon::cpu
