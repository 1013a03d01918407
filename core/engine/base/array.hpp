// Shapes, element types, and arrays in host memory.
#pragma once

#include <tenon/ops.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace tenon {

using Shape = std::vector<int64_t>;

enum class Type : uint32_t {
  f32 = TENON_F32,
  f64 = TENON_F64,
  u8 = TENON_U8,
  i32 = TENON_I32,
  i64 = TENON_I64,
};

template <class T>
constexpr Type type_of() {
  if constexpr (std::is_same_v<T, float>) return Type::f32;
  if constexpr (std::is_same_v<T, double>) return Type::f64;
  if constexpr (std::is_same_v<T, uint8_t>) return Type::u8;
  if constexpr (std::is_same_v<T, int32_t>) return Type::i32;
  if constexpr (std::is_same_v<T, int64_t>) return Type::i64;
}

// Both saturate, so that an absurd shape fails a limit and does not wrap around.
int64_t elements(const Shape& shape);
uint64_t bytes_of(Type type, const Shape& shape);

Shape with_rows(int64_t rows, Shape row);  // [rows, ...row]
Shape row_of(const Shape& shape);          // all but the first extent

std::string to_string(const Shape& shape);  // 1×28×28
std::string to_string(Type type);

// Dense and row-major. It moves, and is copied only by `clone`.
class Array {
 public:
  using Memory = std::unique_ptr<std::byte[], std::function<void(std::byte*)>>;
  using Allocator = std::function<Memory(uint64_t bytes)>;

  Array() = default;
  // In memory such as a mapped file. Arrays made from this one get theirs from `allocator`.
  Array(Type type, Shape shape, Memory memory, Allocator allocator = {});
  Array(Type type, Shape shape);  // of undefined content, and untouched until it is written

  static Memory heap_memory(uint64_t bytes);
  static Array zeros(Type type, Shape shape);

  template <class T>
  static Array of(const std::vector<T>& values) {
    Array array(type_of<T>(), {std::ssize(values)});
    std::copy(values.begin(), values.end(), array.as<T>().begin());
    return array;
  }

  [[nodiscard]] Array new_empty(Type type, const Shape& shape) const;  // from this one's allocator
  [[nodiscard]] Array clone() const;
  [[nodiscard]] Array take_rows(std::span<const int32_t> rows) const;
  void keep_rows(std::span<const int32_t> ascending);  // in place
  [[nodiscard]] Array reshaped(Shape shape) &&;

  [[nodiscard]] Type type() const { return type_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::span<std::byte> bytes() { return {data_.get(), size_}; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return {data_.get(), size_}; }

  template <class T>
  [[nodiscard]] std::span<T> as() {
    require(type_of<T>());
    return {reinterpret_cast<T*>(data_.get()), size_ / sizeof(T)};
  }
  template <class T>
  [[nodiscard]] std::span<const T> as() const {
    require(type_of<T>());
    return {reinterpret_cast<const T*>(data_.get()), size_ / sizeof(T)};
  }

  // Calls `work` with the elements, as a span of their own type.
  template <class Work>
  auto visit(const Work& work) const {
    if (type_ == Type::u8) return work(as<uint8_t>());
    if (type_ == Type::i32) return work(as<int32_t>());
    if (type_ == Type::i64) return work(as<int64_t>());
    if (type_ == Type::f64) return work(as<double>());
    return work(as<float>());
  }

 private:
  void require(Type type) const;

  Type type_ = Type::f32;
  Shape shape_;
  size_t size_ = 0;
  Memory data_;
  Allocator allocator_;
};

bool all_finite(const Array& reals);  // of f32

}  // namespace tenon
