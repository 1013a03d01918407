// The folder that one run writes to, held against other runs for as long as this object lives.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "storage/descriptor.hpp"

namespace tenon {

class RunFolder {
 public:
  // The next of result/001, result/002, ..., with result/latest pointing to it.
  static std::filesystem::path next_numbered(const std::filesystem::path& parent = "result");

  // Creates the folder if need be. One that holds another run is refused, unless `overwrite`
  // allows that run's files to be removed. Files that Tenon did not write are never touched.
  RunFolder(std::filesystem::path path, bool overwrite);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path log() const { return path_ / "log"; }
  [[nodiscard]] std::filesystem::path model() const { return path_ / "model.safetensors"; }

  // A run's first file, whose first line is what marks the folder as Tenon's.
  void write_config(const std::string& yaml) const;

 private:
  [[nodiscard]] std::filesystem::path config() const { return path_ / "config.yaml"; }
  void clear(bool overwrite) const;

  std::filesystem::path path_;
  Descriptor lock_;
};

}  // namespace tenon
