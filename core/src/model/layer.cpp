#include "model/layer.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace tenon {
namespace {

void require_within_limit(const Scope& scope, const char* what, const Shape& shape) {
  if (elements(shape) <= max_tensor_elements) return;
  scope.place.fail(fmt::format("has {} of {}, but a tensor may hold at most {}", what,
                               to_string(shape), counted(max_tensor_elements, "element")));
}

}  // namespace

std::pair<Tensor, Tensor> Scope::weight_and_bias(const Shape& weight) const {
  require_within_limit(*this, "weights", weight);
  const auto declare = [&](const Shape& shape, bool is_bias) {
    const std::string full_name = name + (is_bias ? ".bias" : ".weight");
    pass.parameters.push_back({full_name, shape, elements(row_of(weight)), is_bias});
    return pass.program.state(full_name, Type::f32, shape);
  };
  return {declare(weight, false), declare({weight[0]}, true)};
}

Tensor Scope::temporary(const std::string& role, Type type, const Shape& sample) const {
  const Shape shape = with_rows(rows, sample);
  require_within_limit(*this, "an output", shape);
  return pass.program.temporary(name + "/" + role, type, shape);
}

Activation Scope::output(const Shape& sample) const {
  return {temporary("y", Type::f32, sample), sample};
}

Activation Scope::output_like(const Activation& x) const {
  return {temporary("y", Type::f32, row_of(shape_of(x.tensor))), x.shape};
}

void Scope::require_image(const Activation& x) const {
  if (x.shape.size() == 3) return;
  place.fail(fmt::format("needs an image, but its input is a row of {}", to_string(x.shape)),
             index > 0 ? "move it ahead of every linear and flatten layer" : "");
}

Extent read_extent(const Value& value, int64_t least) {
  constexpr int64_t most = 1 << 16;
  const std::vector<Value> items = value.items();
  if (items.empty() || items.size() > 2) value.expected("a whole number, or [height, width]");
  return {items.front().integer(least, most), items.back().integer(least, most)};
}

}  // namespace tenon
