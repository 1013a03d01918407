// All that a run needs, loaded and checked. No backend has been opened for it yet.
#pragma once

#include "base/notes.hpp"
#include "base/stopwatch.hpp"
#include "data/dataset.hpp"
#include "storage/safetensors.hpp"
#include "train/config.hpp"

namespace tenon {

struct Job {
  Job(Config settings, const Notes& note, const Stopwatch& loading = {});

  Config config;
  Dataset data;
  Model model;
  Tensors given_weights;  // from model.weights; empty if they are drawn
  double load_seconds;

  [[nodiscard]] int64_t batch_size() const {
    return std::min(config.batch_size, data.train.rows());
  }
  [[nodiscard]] int64_t steps_per_epoch() const {
    return (data.train.rows() + batch_size() - 1) / batch_size();
  }
};

}  // namespace tenon
