// Finds the config that a command names, and applies its flags.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "commands.hpp"
#include "train/config.hpp"

namespace tenon::runner {

// The installed recipes, by name.
std::map<std::string, std::filesystem::path> recipes();

// Throws, with the nearest name, if there is none. `missing` is the cause to give then.
std::filesystem::path find_recipe(const std::string& name, const std::string& missing);

Config load_config(const ConfigArguments& arguments);

}  // namespace tenon::runner
