// OpenBLAS, loaded when a plan first needs it, and held to the calling thread.
#pragma once

#include <mutex>
#include <string>

#include "kernels/shapes.hpp"

namespace tenon::cpu {

class Blas {
 public:
  struct Operand {
    Rows<const float> rows;
    bool transposed;
  };

  // The process's one copy. Throws if the library cannot be loaded.
  static const Blas& get();

  // c[rows, columns] = a[rows, depth] · b[depth, columns], or += with `add`.
  void multiply(Index rows, Index columns, Index depth, Operand a, Operand b, Rows<float> c,
                bool add) const;

  // The family of kernels that OpenBLAS chose, such as "Haswell".
  [[nodiscard]] const std::string& core_name() const { return core_name_; }
  [[nodiscard]] std::string description() const;  // with its version, and what would slow it

 private:
  Blas();

  void* sgemm_;
  std::string core_name_;
  std::string build_;
  bool reentrant_;
  mutable std::mutex turn_;  // for builds that are not
};

}  // namespace tenon::cpu
