#include "runtime/state.hpp"

#include <stdexcept>

namespace tenon {

State::Slot& State::slot(const std::string& name, Type type, const Shape& shape) {
  Slot& found = slots_.try_emplace(name, Slot{type, shape}).first->second;
  if (found.type != type || found.shape != shape) {
    throw std::logic_error("the state " + name + " has another type or shape");
  }
  return found;
}

void State::store(const std::string& name, Backend& backend, const Array& values) {
  Copy& copy = slots_.at(name).copies[&backend];
  if (!copy.buffer) copy.buffer = backend.allocate(values.bytes().size(), name);
  backend.write(copy.buffer.get(), 0, values.bytes());
  copy.current = true;
}

void State::write(const std::string& name, const Array& values) {
  if (slot(name, values.type(), values.shape()).lent != nullptr) {
    throw std::logic_error("the state " + name + " is only lent");
  }
  store(name, primary_, values);
  changed(name, primary_);
}

Array State::read(const std::string& name) const {
  const Slot& source = slots_.at(name);
  if (source.lent != nullptr) return source.lent->clone();
  for (const auto& [backend, copy] : source.copies) {
    if (!copy.current) continue;
    Array values(source.type, source.shape);
    backend->read(copy.buffer.get(), 0, values.bytes());
    return values;
  }
  return Array::zeros(source.type, source.shape);
}

void State::lend(const std::string& name, const Array& values) {
  slot(name, values.type(), values.shape()).lent = &values;
}

void State::declare(const std::string& name, Type type, const Shape& shape) {
  slot(name, type, shape);
}

void* State::fetch(const std::string& name, Backend& backend) {
  Slot& wanted = slots_.at(name);
  Copy& copy = wanted.copies[&backend];
  if (copy.current) return copy.buffer.get();
  if (wanted.lent == nullptr) {
    store(name, backend, read(name));
  } else if (backend.takes_host_memory()) {
    // The ABI has one pointer type for all buffers; programs mark this one as constant.
    copy = {Handle(const_cast<std::byte*>(wanted.lent->bytes().data()), [](void*) {}), true};
  } else {
    store(name, backend, *wanted.lent);
  }
  return copy.buffer.get();
}

void State::changed(const std::string& name, Backend& backend) {
  for (auto& [owner, copy] : slots_.at(name).copies) copy.current = owner == &backend;
}

}  // namespace tenon
