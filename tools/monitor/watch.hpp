// Logs one card from a thread of its own. Nothing that the driver does can hold up the caller.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "monitor/usage.hpp"

namespace tenon::monitor {

struct Watched {
  Usage usage;
  std::string problem;  // why the log is missing or ends early; empty if it does not
};

class Watch {
 public:
  // By its UUID, because the driver's order need not be CUDA's. The rows are added to `file`.
  Watch(const std::string& uuid, const std::filesystem::path& file);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { finish(); }

  // Waits a moment for a last reading. After this, nothing more is written.
  Watched finish();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace tenon::monitor
