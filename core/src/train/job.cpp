#include "train/job.hpp"

#include <fmt/core.h>

#include "base/machine.hpp"
#include "base/text.hpp"
#include "storage/model_file.hpp"

namespace tenon {

Job::Job(Config settings, const Notes& note, const Stopwatch& loading)
    : config(std::move(settings)),
      data(load_dataset(config.data, config.seed, note)),
      model(config.model.layers, data.preprocessing.shape, std::ssize(data.classes)) {
  const int64_t outputs = model.summary().back().output[0];
  if (outputs > std::ssize(data.classes)) {
    note(fmt::format("the model has {}, but the data has only {}", counted(outputs, "output"),
                     counted(std::ssize(data.classes), "class")));
  }
  require_memory(bytes_of(Type::f32, {model.parameter_count()}),
                 "a model of " + counted(model.parameter_count(), "parameter"));
  if (config.model.weights) given_weights = read_weights(*config.model.weights, model);
  load_seconds = loading.seconds();
}

}  // namespace tenon
