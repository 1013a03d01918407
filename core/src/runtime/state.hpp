// The state tensors on one backend, by name.
#pragma once

#include <map>
#include <string>

#include "base/array.hpp"
#include "runtime/backend.hpp"

namespace tenon {

class State {
 public:
  explicit State(Backend& backend) : backend_(backend) {}

  [[nodiscard]] Backend& backend() const { return backend_; }

  // Creates the tensor, or overwrites one of the same type and shape.
  void write(const std::string& name, const Array& values);
  [[nodiscard]] Array read(const std::string& name) const;

  // Creates a tensor that nothing will write. A backend that takes host memory uses `values` where
  // they are, so they must outlive the state.
  void lend(const std::string& name, const Array& values);

  // The tensor's buffer. One that does not exist yet is created, full of zeros.
  void* buffer(const std::string& name, Type type, const Shape& shape);

  template <class T>
  void set(const std::string& name, T value) {
    write(name, Array::of<T>({value}));
  }
  template <class T>
  [[nodiscard]] T get(const std::string& name) const {
    return read(name).as<T>()[0];
  }

 private:
  struct Slot {
    Type type;
    Shape shape;
    Handle buffer;
    const Array* lent = nullptr;
  };

  Slot& slot(const std::string& name, Type type, const Shape& shape);

  Backend& backend_;
  std::map<std::string, Slot> slots_;
};

}  // namespace tenon
