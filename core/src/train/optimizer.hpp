// The `optimizer` and `schedule` sections of a config.
#pragma once

#include <functional>
#include <string>

#include "config/reader.hpp"
#include "program/program.hpp"

namespace tenon {

struct Update {
  Tensor weight, gradient, schedule, step;
};

struct Optimizer {
  std::string type;
  double rate;
  double momentum;  // Adam's is its first beta
  // Appends the op that updates one parameter. Its moments are state named after that parameter.
  std::function<void(Program&, const Update&)> emit;
};

Optimizer read_optimizer(Section keys);

// What the rate is multiplied by in an epoch, counted from 0.
using Schedule = std::function<double(int64_t epoch)>;

Schedule read_schedule(const std::optional<Value>& value);

}  // namespace tenon
