// NVIDIA's large libraries, loaded on demand. A file is looked for as the loader looks for any, and
// then in the toolkit that this was built with. Failures are TENON_UNAVAILABLE.
#pragma once

#include <string>

namespace tenon::gpu {

// Checks that the file can be found, without loading it.
void require_library(const std::string& file);

// Such as "9.19.0", from major * 10000 + minor * 100 + patch.
inline std::string version_text(size_t code) {
  return std::to_string(code / 10000) + "." + std::to_string(code / 100 % 100) + "." +
         std::to_string(code % 100);
}

// The library stays loaded for the life of the process.
class Library {
 public:
  explicit Library(const std::string& file);
  [[nodiscard]] void* symbol(const char* name) const;

 private:
  void* handle_;
};

// Declares a member with a function's name and type, taken from the member `library` before it.
// NOLINTNEXTLINE(bugprone-macro-parentheses): a name being declared takes none
#define TENON_IMPORT(f) decltype(&::f) f = reinterpret_cast<decltype(&::f)>(library.symbol(#f))

}  // namespace tenon::gpu
