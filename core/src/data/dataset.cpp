#include "data/dataset.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/random.hpp"
#include "base/text.hpp"

namespace tenon {
namespace {

constexpr double default_validation_fraction = 0.1;

std::vector<int32_t> distinct(std::span<const int32_t> labels) {
  std::vector<int32_t> sorted(labels.begin(), labels.end());
  std::ranges::sort(sorted);
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  return sorted;
}

void number_by_class(Samples& samples, const std::vector<int32_t>& classes, const Place& place) {
  for (int32_t& label : samples.labels.as<int32_t>()) {
    const auto found = std::ranges::lower_bound(classes, label);
    if (found == classes.end() || *found != label) {
      place.fail(fmt::format("has the label {}, which no training row has", label));
    }
    label = static_cast<int32_t>(found - classes.begin());
  }
}

void require_alike(const Samples& validation, const Samples& train, const Place& place) {
  const auto kind = [](const Samples& samples) {
    return fmt::format("{} {}", to_string(row_of(samples.inputs.shape())),
                       samples.inputs.type() == Type::u8 ? "bytes" : "numbers");
  };
  if (kind(validation) == kind(train)) return;
  place.fail(fmt::format("has validation samples of {}, but the training samples are {}",
                         kind(validation), kind(train)));
}

// Moves a share of each class to validation, and leaves each at least one row to train on.
void hold_out(Dataset& data, double fraction, int64_t seed, const Place& place) {
  std::vector<std::vector<int32_t>> by_class(data.classes.size());
  int32_t row = 0;
  for (const int32_t label : data.train.labels.as<int32_t>()) by_class[label].push_back(row++);

  Random random(seed, Purpose::split, 0);
  std::vector<int32_t> kept;
  std::vector<int32_t> held;
  int64_t seen = 0;
  for (std::vector<int32_t>& rows : by_class) {
    random.shuffle(rows);
    seen += std::ssize(rows);
    // Rounding the running total, so that many small classes still add up to the fraction.
    const int64_t due = std::llround(fraction * static_cast<double>(seen)) - std::ssize(held);
    const auto cut = rows.begin() + std::clamp<int64_t>(due, 0, std::ssize(rows) - 1);
    held.insert(held.end(), rows.begin(), cut);
    kept.insert(kept.end(), cut, rows.end());
  }
  if (held.empty()) {
    place.fail(fmt::format("is {} of {}, which leaves no row to validate on", fraction,
                           counted(row, "row")),
               "raise it, or set `validation: none`");
  }
  std::ranges::sort(kept);
  std::ranges::sort(held);
  data.validation = data.train.take_rows(held);
  data.train = data.train.take_rows(kept);
}

void keep_first(Dataset& data, int64_t limit, const Notes& note) {
  if (limit >= data.train.rows()) return;
  std::vector<int32_t> rows(static_cast<size_t>(limit));
  std::iota(rows.begin(), rows.end(), 0);
  data.train = data.train.take_rows(rows);
  const size_t left = distinct(data.train.labels.as<int32_t>()).size();
  if (left == data.classes.size()) return;
  note(fmt::format("with data.limit {}, only {} of the {} classes are trained on", limit, left,
                   data.classes.size()));
}

std::vector<double> by_channel(const PerChannel& setting, const Shape& sample) {
  const auto channels = static_cast<size_t>(sample[0]);
  if (setting.values.size() == channels) return setting.values;
  if (setting.values.size() != 1) {
    setting.place.fail(fmt::format("has {}, but a sample of {} has {}",
                                   counted(std::ssize(setting.values), "value"), to_string(sample),
                                   counted(sample[0], "channel")));
  }
  return std::vector<double>(channels, setting.values[0]);
}

}  // namespace

Dataset load_dataset(const DataSettings& settings, int64_t seed, const Notes& note) {
  Dataset data{read_samples(settings.train, SplitName::train)};
  const std::vector<int32_t> classes = distinct(data.train.labels.as<int32_t>());
  if (classes.size() < 2) {
    settings.train.place.fail(
        fmt::format("has only the label {}, and it takes two classes to learn", classes[0]));
  }
  for (const int32_t label : classes) data.classes.push_back(std::to_string(label));
  number_by_class(data.train, classes, settings.train.place);

  const Shape sample = row_of(data.train.inputs.shape());
  data.preprocessing = {sample, data.train.inputs.type() == Type::u8 ? 255.0 : 1.0,
                        by_channel(settings.mean, sample), by_channel(settings.deviation, sample)};

  const double fraction = settings.validation_fraction.value_or(default_validation_fraction);
  if (settings.validation ||
      (!settings.validation_fraction && has_own_test_split(settings.train))) {
    const DataSource& source = settings.validation ? *settings.validation : settings.train;
    data.validation = read_samples(source, SplitName::test);
    require_alike(*data.validation, data.train, source.place);
    number_by_class(*data.validation, classes, source.place);
  } else if (fraction > 0) {
    hold_out(data, fraction, seed, settings.validation_place);
  }
  if (settings.limit) keep_first(data, *settings.limit, note);
  return data;
}

}  // namespace tenon
