// The documents that --json prints.
#pragma once

#include <string>
#include <vector>

#include "check_report.hpp"
#include "runtime/selection.hpp"
#include "train/comparison.hpp"

namespace tenon::runner {

std::string to_json(const RunResult& result);
std::string to_json(const Comparison& comparison);
std::string to_json(const std::vector<BackendReport>& reports);
std::string to_json(const CheckReport& report);

}  // namespace tenon::runner
