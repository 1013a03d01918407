// The data of a run: its splits, its classes and how its inputs are scaled.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/notes.hpp"
#include "data/samples.hpp"

namespace tenon {

// The network sees (x / divisor - mean[c]) / deviation[c] for a stored x in channel c.
struct Preprocessing {
  Shape shape;  // of one sample
  double divisor = 1;
  std::vector<double> mean, deviation;
};

struct Dataset {
  Samples train;  // labels are places in `classes`
  std::optional<Samples> validation;
  std::vector<std::string> classes;  // the distinct labels of the training files, ascending
  Preprocessing preprocessing;
};

Dataset load_dataset(const DataSettings& settings, int64_t seed, const Notes& note);

}  // namespace tenon
