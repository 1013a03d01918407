#include "configs.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/machine.hpp"
#include "base/text.hpp"
#include "config/yaml.hpp"

namespace tenon::runner {
namespace {

namespace fs = std::filesystem;

fs::path find_config(const std::string& name) {
  const bool plain_name = name.find('/') == std::string::npos;
  // A folder of the same name, such as an earlier run's, does not hide a recipe.
  if (!plain_name || (fs::exists(name) && !fs::is_directory(name))) return name;
  const std::string missing = fmt::format("there is no file or recipe '{}'", name);
  if (name.ends_with(".yaml")) {
    throw Error(Fault::bad_input, missing, "`tenon init` lists the recipes, and copies one here");
  }
  return find_recipe(name, missing);
}

}  // namespace

std::map<std::string, fs::path> recipes() {
  std::map<std::string, fs::path> found;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(installation_folder() / "configs", missing)) {
    if (entry.path().extension() == ".yaml") found[entry.path().stem()] = fs::canonical(entry);
  }
  return found;
}

fs::path find_recipe(const std::string& name, const std::string& missing) {
  std::vector<std::string> names;
  for (const auto& [recipe, file] : recipes()) {
    if (name == recipe || name == file.filename()) return file;
    names.push_back(recipe);
  }
  throw Error(Fault::bad_input, missing, suggestion(name, names));
}

Config load_config(const ConfigArguments& arguments) {
  std::vector<Override> overrides = arguments.overrides;
  if (arguments.gpu >= 0) {
    const std::string number = std::to_string(*arguments.gpu);
    overrides.push_back({"--gpu " + number, "device", number});
  }
  Config config = read_config(load_yaml(find_config(arguments.config)), overrides);
  if (arguments.gpu) {
    config.backend.settings.demand = *arguments.gpu < 0 ? DeviceKind::cpu : DeviceKind::gpu;
    // The flag wins over a backend of the other kind in the file, and the run says so.
    if (!arguments.overrides_key("backend")) config.backend.candidates.emplace_back(any_backend);
  }
  return config;
}

}  // namespace tenon::runner
