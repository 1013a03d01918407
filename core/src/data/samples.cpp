#include "data/samples.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/idx.hpp"

namespace tenon {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const std::string& cause, std::string hint = {}) {
  throw Error(Fault::bad_input, cause, std::move(hint));
}

constexpr const char* name_both = "name the two files: {inputs: PATH, labels: PATH}";

bool is_for_testing(std::string name) {
  if (name.find("t10k") != std::string::npos) return true;
  std::ranges::replace_if(
      name, [](char c) { return c < 'a' || c > 'z'; }, ' ');
  return (" " + name).find(" test") != std::string::npos;  // and not "latest"
}

// The IDX files of a folder that belong to a split and a role, going by MNIST's way to name them.
// A packed file beside its unpacked twin counts once.
std::vector<fs::path> files_in(const fs::path& folder, SplitName split, bool labels) {
  std::map<std::string, fs::path> found;
  for (const auto& entry : fs::directory_iterator(folder)) {
    std::string name = lowercase(entry.path().filename().string());
    const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
    if (!entry.is_regular_file() || name.starts_with('.') || !has("idx")) continue;
    if (has("label") != labels || is_for_testing(name) != (split == SplitName::test)) continue;
    const bool packed = name.ends_with(".gz");
    if (packed) name.resize(name.size() - 3);
    std::ranges::replace(name, '.', '-');
    if (!packed || !found.contains(name)) found[name] = entry.path();
  }
  std::vector<fs::path> files;
  files.reserve(found.size());
  for (const auto& [name, path] : found) files.push_back(path);
  return files;
}

fs::path file_in(const fs::path& folder, SplitName split, bool labels) {
  std::vector<fs::path> files = files_in(folder, split, labels);
  if (files.size() == 1) return files[0];
  const std::string what = fmt::format("{} {}", split == SplitName::test ? "test" : "training",
                                       labels ? "labels" : "inputs");
  if (files.empty()) {
    refuse(fmt::format("{} has no IDX file of {}, such as {}-{}-ubyte", folder.string(), what,
                       split == SplitName::test ? "t10k" : "train",
                       labels ? "labels-idx1" : "images-idx3"),
           name_both);
  }
  refuse(fmt::format("{} has more than one file of {}: {} and {}", folder.string(), what,
                     files[0].filename().string(), files[1].filename().string()),
         name_both);
}

Array as_inputs(Array stored, const fs::path& file) {
  Shape shape = stored.shape();
  if (shape.size() < 2 || shape.size() > 4) {
    refuse(fmt::format("{} is {}, but inputs are N×features, N×H×W or N×C×H×W", file.string(),
                       to_string(shape)),
           shape.size() == 1 ? "it looks like labels: are the two files swapped?" : "");
  }
  if (shape.size() == 3) shape.insert(shape.begin() + 1, 1);

  if (stored.type() == Type::i32) {
    Array reals(Type::f32, shape);
    std::ranges::transform(stored.as<int32_t>(), reals.as<float>().begin(),
                           [](int32_t value) { return static_cast<float>(value); });
    return reals;
  }
  if (stored.type() == Type::f32) {
    const std::span<float> values = stored.as<float>();
    const auto bad = std::ranges::find_if(values, [](float x) { return !std::isfinite(x); });
    if (bad != values.end()) {
      refuse(fmt::format("{} holds {} in row {}, counted from 0", file.string(), *bad,
                         (bad - values.begin()) / elements(row_of(shape))));
    }
  }
  return std::move(stored).reshaped(shape);
}

Array as_labels(const Array& stored, const fs::path& file) {
  const Shape row = row_of(stored.shape());
  const bool qmnist = row == Shape{8} && stored.type() == Type::i32;  // the class comes first
  if (elements(row) != 1 && !qmnist) {
    refuse(fmt::format("{} is {}, but labels are one number a row", file.string(),
                       to_string(stored.shape())),
           row.size() > 1 ? "it looks like images" : "");
  }
  Array labels(Type::i32, {stored.shape()[0]});
  size_t at = 0;
  for (int32_t& label : labels.as<int32_t>()) {
    if (stored.type() == Type::u8) label = stored.as<uint8_t>()[at];
    if (stored.type() == Type::i32) label = stored.as<int32_t>()[at];
    if (stored.type() == Type::f32) {
      const float real = stored.as<float>()[at];
      if (real != std::floor(real) || std::abs(real) > 0x1p24F) {
        refuse(fmt::format("{} has the label {} in row {}, but a class is a whole number",
                           file.string(), real, at));
      }
      label = static_cast<int32_t>(real);
    }
    at += static_cast<size_t>(elements(row));
  }
  return labels;
}

Samples read_pair(const fs::path& inputs, const fs::path& labels) {
  Samples samples;
  samples.inputs = as_inputs(read_idx(inputs), inputs);
  samples.labels = as_labels(read_idx(labels), labels);
  if (samples.inputs.shape()[0] != samples.rows()) {
    refuse(fmt::format("{} has {}, but {} has {}", inputs.string(),
                       counted(samples.inputs.shape()[0], "row"), labels.string(),
                       counted(samples.rows(), "label")));
  }
  if (samples.rows() > INT32_MAX) {
    refuse(fmt::format("{} has more than {}", inputs.string(), counted(INT32_MAX, "row")));
  }
  return samples;
}

Samples read_source(const DataSource& source, SplitName split) {
  if (!source.labels.empty()) return read_pair(source.inputs, source.labels);
  if (!fs::is_directory(source.inputs)) {
    read_idx(source.inputs);  // whatever else is wrong with it is the better message
    refuse(source.inputs.string() + " is one IDX file, which cannot hold both inputs and labels",
           name_both);
  }
  // A folder given for validation need not say so in the names of its files.
  if (!has_own_test_split(source)) split = SplitName::train;
  const fs::path inputs = file_in(source.inputs, split, false);
  return read_pair(inputs, file_in(source.inputs, split, true));
}

}  // namespace

Samples read_samples(const DataSource& source, SplitName split) {
  const std::string context = source.place.origin.text() + ": " + source.place.subject;
  try {
    return read_source(source, split);
  } catch (const Error& error) {
    throw error.within(context);
  } catch (const fs::filesystem_error& error) {
    refuse(fmt::format("{}: cannot read {}: {}", context, error.path1().string(),
                       error.code().message()));
  }
}

bool has_own_test_split(const DataSource& source) {
  return source.labels.empty() && fs::is_directory(source.inputs) &&
         !(files_in(source.inputs, SplitName::test, false).empty() &&
           files_in(source.inputs, SplitName::test, true).empty());
}

}  // namespace tenon
