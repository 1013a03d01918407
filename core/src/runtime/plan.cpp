#include "runtime/plan.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "program/printing.hpp"

namespace tenon {

void require_support(Backend& backend, const Program& program) {
  for (const tenon_op* op : program.ops()) {
    if (const auto reason = backend.objection(*op)) {
      throw Error(Fault::backend_unusable,
                  fmt::format("it does not support {}: {}", describe(*op), *reason));
    }
  }
}

Plan::Plan(State& state, Program program, Tier tier)
    : backend_(state.backend()), program_(std::move(program)), abi_(program_.abi()) {
  try {
    require_support(backend_, program_);
  } catch (const Error& error) {
    throw error.within(fmt::format("backend '{}'", backend_.name()));
  }
  const bool whole = tier == Tier::best && backend_.makes_plans();
  for (Tensor tensor : program_.tensors()) {
    const std::string& name = program_.name(tensor);
    if (tensor->role == TENON_STATE) {
      program_.bind(tensor, state.buffer(name, type_of(tensor), shape_of(tensor)));
    } else if (!whole) {
      temporaries_.push_back(backend_.allocate(bytes_of(tensor), name));
      program_.bind(tensor, temporaries_.back().get());
    }
  }
  if (whole) prepared_ = backend_.prepare(abi_);
}

void Plan::launch(int64_t steps) {
  if (steps == 0) return;
  if (prepared_) return backend_.launch(prepared_.get(), static_cast<uint64_t>(steps));
  for (int64_t step = 0; step < steps; ++step) {
    for (const tenon_op* op : program_.ops()) backend_.run(*op);
  }
}

std::vector<std::string> Plan::explain() const {
  if (!prepared_) return {"runs op by op"};
  return backend_.explain(prepared_.get());
}

}  // namespace tenon
