#include "runtime/state.hpp"

#include <stdexcept>

namespace tenon {

State::Slot& State::slot(const std::string& name, Type type, const Shape& shape) {
  auto found = slots_.find(name);
  if (found == slots_.end()) {
    Handle buffer = backend_.allocate(bytes_of(type, shape), name);
    found = slots_.emplace(name, Slot{type, shape, std::move(buffer)}).first;
  }
  if (found->second.type != type || found->second.shape != shape) {
    throw std::logic_error("the state " + name + " has another type or shape");
  }
  return found->second;
}

void State::write(const std::string& name, const Array& values) {
  const Slot& target = slot(name, values.type(), values.shape());
  if (target.lent != nullptr) throw std::logic_error("the state " + name + " is only lent");
  backend_.write(target.buffer.get(), 0, values.bytes());
}

Array State::read(const std::string& name) const {
  const Slot& source = slots_.at(name);
  if (source.lent != nullptr) return source.lent->clone();
  Array values(source.type, source.shape);
  backend_.read(source.buffer.get(), 0, values.bytes());
  return values;
}

void State::lend(const std::string& name, const Array& values) {
  if (!backend_.takes_host_memory()) return write(name, values);
  // The ABI has one pointer type for all buffers; programs mark this one as constant.
  Handle borrowed(const_cast<std::byte*>(values.bytes().data()), [](void*) {});
  slots_.emplace(name, Slot{values.type(), values.shape(), std::move(borrowed), &values});
}

void* State::buffer(const std::string& name, Type type, const Shape& shape) {
  if (!slots_.contains(name)) write(name, Array::zeros(type, shape));
  return slot(name, type, shape).buffer.get();
}

}  // namespace tenon
