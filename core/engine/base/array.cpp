#include "base/array.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <stdexcept>

#include "base/machine.hpp"
#include "base/text.hpp"

namespace tenon {
namespace {

int64_t times(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

}  // namespace

int64_t elements(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count = times(count, extent);
  return count;
}

uint64_t bytes_of(Type type, const Shape& shape) {
  const auto each = static_cast<int64_t>(tenon_type_bytes(static_cast<uint32_t>(type)));
  return static_cast<uint64_t>(times(elements(shape), each));
}

Shape with_rows(int64_t rows, Shape row) {
  row.insert(row.begin(), rows);
  return row;
}

Shape row_of(const Shape& shape) { return {shape.begin() + 1, shape.end()}; }

std::string to_string(const Shape& shape) {
  std::vector<std::string> extents;
  for (const int64_t extent : shape) extents.push_back(std::to_string(extent));
  return shape.empty() ? "a scalar" : join(extents, "×");
}

std::string to_string(Type type) {
  switch (type) {
    case Type::f32:
      return "f32";
    case Type::f64:
      return "f64";
    case Type::u8:
      return "u8";
    case Type::i32:
      return "i32";
    case Type::i64:
      return "i64";
  }
  return "unknown";
}

// Huge pages make the first write several times faster, and spare the TLB when rows are shuffled.
Array::Memory Array::heap_memory(uint64_t bytes) {
  constexpr size_t huge_page = size_t{2} << 20U;
  Memory memory = std::make_unique_for_overwrite<std::byte[]>(bytes);
  void* start = memory.get();
  size_t size = bytes;
  if (size >= 2 * huge_page && std::align(huge_page, huge_page, start, size) != nullptr)
    madvise(start, size / huge_page * huge_page, MADV_HUGEPAGE);
  return memory;
}

Array::Array(Type type, Shape shape)
    : type_(type),
      shape_(std::move(shape)),
      size_(bytes_of(type_, shape_)),
      data_(heap_memory(size_)) {}

Array::Array(Type type, Shape shape, Memory memory, Allocator allocator)
    : type_(type),
      shape_(std::move(shape)),
      size_(bytes_of(type_, shape_)),
      data_(std::move(memory)),
      allocator_(std::move(allocator)) {}

Array Array::zeros(Type type, Shape shape) {
  Array array(type, std::move(shape));
  std::ranges::fill(array.bytes(), std::byte{0});
  return array;
}

Array Array::new_empty(Type type, const Shape& shape) const {
  if (allocator_) return {type, shape, allocator_(bytes_of(type, shape)), allocator_};
  require_memory(bytes_of(type, shape), "an array of " + to_string(shape));
  return {type, shape};
}

Array Array::clone() const {
  Array copy = new_empty(type_, shape_);
  std::ranges::copy(bytes(), copy.bytes().begin());
  return copy;
}

Array Array::take_rows(std::span<const int32_t> rows) const {
  const size_t row_bytes = bytes_of(type_, row_of(shape_));
  Array taken = new_empty(type_, with_rows(std::ssize(rows), row_of(shape_)));
  std::byte* target = taken.bytes().data();
  for (const int32_t row : rows) {
    target = std::copy_n(data_.get() + static_cast<size_t>(row) * row_bytes, row_bytes, target);
  }
  return taken;
}

void Array::keep_rows(std::span<const int32_t> ascending) {
  const size_t row_bytes = bytes_of(type_, row_of(shape_));
  size_ = 0;
  for (const int32_t row : ascending) {
    const size_t from = static_cast<size_t>(row) * row_bytes;
    if (from != size_) std::memcpy(data_.get() + size_, data_.get() + from, row_bytes);
    size_ += row_bytes;
  }
  shape_[0] = std::ssize(ascending);
}

Array Array::reshaped(Shape shape) && {
  if (elements(shape) != elements(shape_)) {
    throw std::logic_error("cannot reshape " + to_string(shape_) + " to " + to_string(shape));
  }
  shape_ = std::move(shape);
  return std::move(*this);
}

void Array::require(Type type) const {
  if (type != type_) throw std::logic_error(to_string(type_) + " read as " + to_string(type));
}

bool all_finite(const Array& reals) {
  return std::ranges::all_of(reals.as<float>(), [](float x) { return std::isfinite(x); });
}

}  // namespace tenon
