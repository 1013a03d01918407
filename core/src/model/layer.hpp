// What a layer is: a function that appends its forward ops to a program. Its output shape and its
// parameters are whatever that function asks for, and its backward ops are derived.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "config/reader.hpp"
#include "program/program.hpp"

namespace tenon {

inline constexpr int64_t max_tensor_elements = INT32_MAX;

struct Activation {
  Tensor tensor;
  Shape shape;  // of one sample, as the next layer sees it: after flatten, not the tensor's own
};

struct Parameter {
  std::string name;  // of the state, and in a model file: "fc1.weight"
  Shape shape;
  int64_t fan_in;
  bool is_bias;
};

// One pass through the layers.
struct Pass {
  Program& program;
  Tensor step;  // null unless training
  int64_t seed;
  std::vector<Parameter> parameters;  // those met so far
};

// What one layer can see and do during a pass.
struct Scope {
  Pass& pass;
  const std::string& name;
  const Place& place;
  int64_t index;  // in the model
  int64_t rows;
  std::optional<int64_t> classes;  // only for the last layer

  [[nodiscard]] bool training() const { return pass.step != nullptr; }

  // Adds NAME.weight, shaped [outputs, ...], and NAME.bias.
  [[nodiscard]] std::pair<Tensor, Tensor> weight_and_bias(const Shape& weight) const;

  [[nodiscard]] Tensor temporary(const std::string& role, Type type, const Shape& sample) const;
  [[nodiscard]] Activation output(const Shape& sample) const;
  [[nodiscard]] Activation output_like(const Activation& x) const;

  // The layer's input must be C×H×W.
  void require_image(const Activation& x) const;

  template <class Args>
  void add(uint32_t op, const Args& args) const {
    pass.program.add(op, name, args);
  }
};

using Layer = std::function<Activation(const Scope&, const Activation&)>;

// A size along both axes of an image: `3`, or `[3, 5]` for height and width.
using Extent = std::array<int64_t, 2>;
Extent read_extent(const Value& value, int64_t least);

// Each reads the keys of its own type. They are listed in model.cpp.
Layer read_conv2d(Section& keys);
Layer read_dropout(Section& keys);
Layer read_dropout2d(Section& keys);
Layer read_flatten(Section& keys);
Layer read_linear(Section& keys);
Layer read_max_pool(Section& keys);
Layer read_relu(Section& keys);
Layer read_tanh(Section& keys);

}  // namespace tenon
