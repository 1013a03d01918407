// A program made ready to run on the state of one backend. It must not outlive that state.
#pragma once

#include <string>
#include <vector>

#include "program/program.hpp"
#include "runtime/state.hpp"

namespace tenon {

// Throws, with the op and the backend's reason, unless the backend can run the whole program.
void require_support(Backend& backend, const Program& program);

class Plan {
 public:
  enum class Tier { best, op_by_op };

  Plan(State& state, Program program, Tier tier = Tier::best);
  Plan(const Plan&) = delete;  // the backend points into it
  Plan& operator=(const Plan&) = delete;

  // May return early. Reading the state waits.
  void launch(int64_t steps);

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] std::vector<std::string> explain() const;

 private:
  Backend& backend_;
  Program program_;
  tenon_program abi_;
  std::vector<Handle> temporaries_;  // when it runs op by op
  Handle prepared_;                  // otherwise
};

}  // namespace tenon
