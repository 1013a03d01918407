// The commands of `tenon`, a file each. They return the exit status, or throw a tenon::Error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/overrides.hpp"

namespace tenon::runner {

// A config, and what the flags change in it.
struct ConfigArguments {
  std::string config;               // a file, or the name of a recipe
  std::vector<Override> overrides;  // in the order in which they apply
  std::optional<int> gpu;           // negative for the CPU
};

struct RunArguments : ConfigArguments {
  bool overwrite = false;
  bool json = false;
  int64_t log_interval = 0;
};

int run_command(const RunArguments& arguments);
int compare_command(const RunArguments& arguments, const std::vector<std::string>& backends);
int describe_command(const ConfigArguments& arguments, bool with_program);
int backends_command(bool json);
int init_command(const std::string& recipe);

}  // namespace tenon::runner
