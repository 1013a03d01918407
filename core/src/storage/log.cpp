#include "storage/log.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace tenon {
namespace {

using json = nlohmann::ordered_json;

constexpr const char* elapsed_key = "elapsed_time";
constexpr const char* accuracy_key = "validation/main/accuracy";

}  // namespace

std::vector<std::pair<const char*, double>> scalars_of(const EpochRecord& record) {
  std::vector<std::pair<const char*, double>> scalars = {
      {elapsed_key, record.elapsed_seconds},
      {"main/loss", record.train.loss()},
      {"main/accuracy", record.train.accuracy()}};
  if (record.validation) {
    scalars.emplace_back("validation/main/loss", record.validation->loss());
    scalars.emplace_back(accuracy_key, record.validation->accuracy());
  }
  return scalars;
}

std::string log_json(const std::vector<EpochRecord>& epochs) {
  json log = json::array();
  for (const EpochRecord& record : epochs) {
    json& entry = log.emplace_back();
    entry["epoch"] = record.epoch;
    entry["iteration"] = record.iteration;
    for (const auto& [name, value] : scalars_of(record)) entry[name] = value;
  }
  return log.dump(4) + "\n";
}

LogSummary summarise_log(const std::filesystem::path& file) {
  try {
    const json log = json::parse(std::ifstream(file));
    if (log.empty()) return {};
    const json& last = log.at(log.size() - 1);
    LogSummary summary{last.at("epoch"), last.at(elapsed_key)};
    if (last.contains(accuracy_key)) summary.accuracy = last[accuracy_key].get<double>();
    return summary;
  } catch (const json::exception&) {
    throw Error(Fault::bad_input, file.string() + " is missing, or is not a run's log");
  }
}

}  // namespace tenon
