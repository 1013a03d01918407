// Seeded cases for each op: the smallest shapes, odd ones, optional operands, and special values.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "program/program.hpp"

namespace tenon::conformance {

struct Case {
  Program program;                      // one op, over state only
  std::map<std::string, Array> values;  // of all that it reads
  int64_t terms = 1;                    // how many products an output sums
  bool aligned = true;                  // or else its tensors are only aligned to their elements

  [[nodiscard]] const tenon_op& op() const { return *program.ops()[0]; }
};

// The last case has the size of real use. Only the ops' precision depends on `precision`.
std::vector<Case> make_cases(uint32_t op, uint32_t precision, int64_t seed);

}  // namespace tenon::conformance
