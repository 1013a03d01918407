#include "plan.hpp"

#include <algorithm>
#include <support/boundary.hpp>

#include "emit.hpp"

namespace tenon::gpu {
namespace {

// Spreads the cost of a graph's launch, at the price of a longer capture.
constexpr uint64_t kManySteps = 8;

// Such as "fc1 linear + relu: cuBLASLt, pointwise kernel".
std::string describe(Stage stage, const std::vector<Command>& commands) {
  std::string line = stage.front()->label;
  if (!line.empty()) line += ' ';
  line += stage.front()->name;
  for (const tenon_op* op : stage.subspan(1)) line.append(" + ").append(op->name);
  const char* separator = ": ";
  for (const Command& command : commands) {
    line.append(separator).append(command.method);
    separator = ", ";
  }
  return line;
}

}  // namespace

Plan::Plan(support::Ops ops, Device& device, const Options& options)
    : device_(device),
      use_graphs_(options.graphs),
      stages_(find_stages(ops, options.fusion)),
      layout_(ops, stages_) {
  for (const Stage stage : stages_) {
    commands_.push_back(emit(stage, layout_, device, options));
    for (const Command& command : commands_.back()) {
      workspace_bytes_ = std::max(workspace_bytes_, command.workspace_bytes);
    }
  }
  workspace_ = allocate(workspace_bytes_, "a step's workspace");
}

// However a step is launched, it is the same commands with the same arguments, so the same bits.
void Plan::launch(uint64_t steps) {
  if (stages_.empty()) return;
  // The first step is not captured: on first use the libraries load code and allocate, which a
  // capture forbids. `prepare` cannot rehearse for them, as it must not change the state.
  for (; steps > 0 && !(use_graphs_ && warm_); --steps) {
    enqueue_step();
    warm_ = true;
  }
  const auto replay = [&](Graph& graph, uint64_t length) {
    for (; steps >= length; steps -= length) {
      if (!graph) graph = capture(length);
      device_.stream().launch(graph);
    }
  };
  replay(many_steps_, kManySteps);
  replay(one_step_, 1);
}

void Plan::enqueue_step() const {
  for (const std::vector<Command>& stage : commands_) {
    for (const Command& command : stage) command.enqueue(device_.stream(), workspace_.get());
  }
}

Graph Plan::capture(uint64_t steps) const {
  try {
    return device_.stream().capture([&] {
      for (uint64_t step = 0; step < steps; ++step) enqueue_step();
    });
  } catch (const support::Failure& failure) {
    throw support::Failure(failure.status(),
                           std::string(failure.what()) +
                               ", while making a graph; the option `graphs: false` does without");
  }
}

std::vector<std::string> Plan::explain() const {
  std::vector<std::string> lines;
  for (size_t at = 0; at < stages_.size(); ++at) {
    lines.push_back(describe(stages_[at], commands_[at]));
  }
  lines.push_back("memory: " + mebibytes(layout_.arena_bytes()) + " of temporaries, " +
                  mebibytes(workspace_bytes_) + " of workspace");
  lines.push_back(use_graphs_ ? "replay: CUDA graphs of " + std::to_string(kManySteps) +
                                    " steps and of 1, after the first step"
                              : "replay: none, each command is launched by itself");
  return lines;
}

}  // namespace tenon::gpu
