#include "model/model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/random.hpp"
#include "base/text.hpp"

namespace tenon {
namespace {

constexpr size_t max_layers = 1000;

const std::vector<std::pair<std::string, Layer (*)(Section&)>>& layer_types() {
  static const std::vector<std::pair<std::string, Layer (*)(Section&)>> types = {
      {"linear", read_linear},       {"conv2d", read_conv2d},  {"max_pool", read_max_pool},
      {"relu", read_relu},           {"tanh", read_tanh},      {"dropout", read_dropout},
      {"dropout2d", read_dropout2d}, {"flatten", read_flatten}};
  return types;
}

std::string read_name(const Value& value) {
  std::string name = value.text();
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_' || c == '.' || c == '-';
  };
  if (!std::ranges::all_of(lowercase(name), allowed)) {
    value.expected("made of ASCII letters, digits, '_', '-' and '.'");
  }
  return name;
}

NamedLayer read_layer(const Value& value, size_t index) {
  Section keys = value.typed_section();
  keys.call(fmt::format("layer {}", index));
  NamedLayer layer{std::to_string(index)};
  const std::optional<Value> name = keys.find("name");
  if (name) {
    layer.name = read_name(*name);
    keys.call(fmt::format("layer '{}'", layer.name));
  }
  const Value type = keys.require("type", "write a layer as {type: linear, units: 10}");
  const auto read = type.choice(layer_types());
  layer.type = lowercase(type.text());
  if (!name) keys.call(fmt::format("layer {} ({})", index, layer.type));
  layer.place = keys.place();
  layer.emit = read(keys);
  keys.finish();
  return layer;
}

}  // namespace

ModelSettings read_model_settings(Section section) {
  ModelSettings settings;
  settings.init = section.get("init", "uniform")
                      .choice<Init>({{"uniform", Init::uniform},
                                     {"lecun_normal", Init::lecun_normal},
                                     {"he_normal", Init::he_normal}});
  if (const auto weights = section.find("weights")) settings.weights = weights->path();

  const Value layers = section.require("layers");
  if (layers.node().kind != Node::Kind::list) layers.expected("a list of layers");
  const std::vector<Value> items = layers.items();
  if (items.empty() || items.size() > max_layers) {
    layers.place().fail(fmt::format("has {}, but needs from 1 to {}",
                                    counted(std::ssize(items), "layer"), grouped(max_layers)));
  }
  for (const Value& item : items) {
    NamedLayer layer = read_layer(item, settings.layers.size());
    if (std::ranges::count(settings.layers, layer.name, &NamedLayer::name) != 0) {
      layer.place.fail("has the name of an earlier layer");
    }
    settings.layers.push_back(std::move(layer));
  }
  settings.written = layers.node();
  section.finish();
  return settings;
}

Model::Model(std::vector<NamedLayer> layers, const Shape& sample, int64_t classes)
    : layers_(std::move(layers)), classes_(classes) {
  Program trial;
  Pass pass{trial, nullptr, 0};
  Activation x{trial.state("input", Type::f32, with_rows(1, sample)), sample};
  for (size_t index = 0; index < layers_.size(); ++index) {
    const int64_t before = parameter_count();
    x = emit(index, pass, x);
    parameters_ = pass.parameters;
    summary_.push_back(
        {layers_[index].name, layers_[index].type, x.shape, parameter_count() - before});
  }

  const Place& last = layers_.back().place;
  const char* hint = "end with `- linear`, which has one output for each class";
  if (x.shape.size() != 1 || x.shape[0] < classes) {
    last.fail(fmt::format("ends the model with an output of {}, but the data has {}",
                          to_string(x.shape), counted(classes, "class")),
              hint);
  }
  if (parameters_.empty()) last.fail("ends a model that has no weights to train", hint);
}

Activation Model::emit(size_t index, Pass& pass, const Activation& x) const {
  const NamedLayer& layer = layers_[index];
  const bool last = index + 1 == layers_.size();
  const Scope scope{pass,
                    layer.name,
                    layer.place,
                    static_cast<int64_t>(index),
                    x.tensor->shape[0],
                    last ? std::optional(classes_) : std::nullopt};
  return layer.emit(scope, x);
}

Tensor Model::forward(Program& program, Tensor x, Tensor step, int64_t seed) const {
  Pass pass{program, step, seed};
  Activation current{x, row_of(shape_of(x))};
  for (size_t index = 0; index < layers_.size(); ++index) current = emit(index, pass, current);
  return current.tensor;
}

int64_t Model::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) count += elements(parameter.shape);
  return count;
}

Array initial_values(const Parameter& parameter, int64_t index, Init init, int64_t seed) {
  Array values = Array::zeros(Type::f32, parameter.shape);
  Random random(seed, Purpose::weights, 0, index);
  const auto fan_in = static_cast<double>(parameter.fan_in);
  if (init == Init::uniform) {
    random.fill_uniform(values.as<float>(), 1 / std::sqrt(fan_in));
  } else if (!parameter.is_bias) {
    random.fill_normal(values.as<float>(), std::sqrt((init == Init::he_normal ? 2 : 1) / fan_in));
  }
  return values;
}

}  // namespace tenon
