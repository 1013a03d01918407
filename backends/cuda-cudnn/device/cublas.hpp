// Matrix products by cuBLASLt, in full fp32.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime.hpp"

namespace tenon::gpu {

class Cublas {
 public:
  // The library that goes with a toolkit, given as in CUDART_VERSION.
  static std::string file(size_t cuda_version = CUDART_VERSION);

  static std::string version();  // loads the library, but needs no card

  Cublas();  // loads the library
  ~Cublas();

  // Nothing if cuBLASLt has no algorithm. The command must not outlive this object.
  [[nodiscard]] std::optional<Command> plan(const Product& product) const;

 private:
  struct Api;
  std::unique_ptr<const Api> api_;
};

}  // namespace tenon::gpu
