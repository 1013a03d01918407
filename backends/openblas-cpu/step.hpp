// A program is lowered to steps. Each declares the memory that it uses and can be split into tasks.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/shapes.hpp"

namespace tenon::cpu {

// An array of rows. Unless it has a fixed address, the schedule assigns it scratch memory.
struct Storage {
  Index rows;
  Index row_bytes;
  std::byte* fixed = nullptr;
};

using Slot = Index;  // names a Storage
constexpr Slot kNoSlot = -1;

// Channels-last stores [N, C, ...] as [N, ..., C], and is what convolutions, pooling and norms use.
enum class Layout { kCanonical, kChannelsLast };
constexpr Layout kImage = Layout::kChannelsLast;

// A place in the order of the steps.
using Position = Index;
constexpr Position kNever = INT64_MAX;

// A step's reference to a slot, which a task resolves to a pointer. T is const for a read.
template <class T>
struct Ref {
  Slot slot;
  bool by_row;
};

// A slot's address for one thread. The stride is 0 if the slot holds only the current block.
struct Address {
  std::byte* base;
  Index row_stride;
  Index group_stride = 0;  // the gap between one group of rows and the next
};

struct Task {
  Index index;
  Index count;  // the number of tasks in this step
  Index first;  // a row step's task is called once for each block of `rows` from `first`
  Index rows;
  bool first_call;  // whether this is the first of those calls
  Index group;      // of its rows, in the slots that have groups
  Part part;        // of the call, if the step has parts
  Workspace workspace;
  const Address* addresses;

  // Returns row `first` for a reference by row, row 0 otherwise, and null for kNoSlot.
  template <class T>
  T* operator[](Ref<T> ref) const {
    if (ref.slot == kNoSlot) return nullptr;
    const Address& address = addresses[ref.slot];
    const Index offset = first * address.row_stride + group * address.group_stride;
    return reinterpret_cast<T*>(address.base + (ref.by_row ? offset : 0));
  }

  // For an optional tensor of one element.
  template <class T>
  [[nodiscard]] T value_or(Ref<const T> ref, T absent) const {
    return ref.slot != kNoSlot ? *(*this)[ref] : absent;
  }
};

// Each task writes its own part of the results. A split into tasks that could change their bits
// depends only on shapes, so the results do not depend on the number of threads.
struct Step {
  struct Use {
    Slot slot;
    bool by_row;
    bool writes;
  };

  // Makes a row step, which treats the rows of a batch independently. Consecutive row steps run on
  // a few rows at a time, while those are in cache. `cost` is roughly the cycles for one row.
  static Step over_rows(std::string name, Index rows, Index cost) {
    constexpr Index kMaxTasks = 64;
    return {.name = std::move(name), .tasks = kMaxTasks, .rows = rows, .cost = cost};
  }

  // Makes a row step whose results are the same for any split of the rows.
  static Step over_any_rows(std::string name, Index rows, Index cost) {
    Step step = over_rows(std::move(name), rows, cost);
    step.any_split = true;
    return step;
  }

  // Makes a step of `tasks` tasks. `cost` is their total cycles, and may be omitted if it is small.
  static Step in_tasks(std::string name, Index tasks, Index cost = 0) {
    return {.name = std::move(name), .tasks = tasks, .cost = cost};
  }

  template <class T>
  Ref<T> all_rows(Slot slot) {
    return declare<T>(slot, false);
  }

  template <class T>
  Ref<T> by_row(Slot slot) {
    return declare<T>(slot, true);
  }

  template <class T>
  Ref<T> declare(Slot slot, bool rowwise) {
    if (slot != kNoSlot) uses.push_back({slot, rowwise, !std::is_const_v<T>});
    return {slot, rowwise};
  }

  std::string name;
  Index tasks;     // for a row step, the most that it allows
  Index rows = 0;  // 0 unless it is a row step
  Index cost = 0;
  Index rows_at_once = 1;  // the preferred rows in one call
  // A row step may let each call be cut into this many parts, a power of two, if that changes no
  // result. The schedule does so where there are more threads than tasks.
  Index parts = 1;
  bool any_split = false;  // whether it may get more tasks instead, as an elementwise step may
  Index workspace = 0;     // floats
  // A row step waits for the first step that reads its result, and any other runs as soon as it
  // can, unless it says otherwise.
  enum class Timing { kDefault, kEarly, kLate } timing = Timing::kDefault;
  std::vector<Use> uses;
  std::function<void(const Task&)> run;
};

}  // namespace tenon::cpu
