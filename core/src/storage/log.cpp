#include "storage/log.hpp"

#include <nlohmann/json.hpp>

namespace tenon {

std::string log_json(const std::vector<EpochRecord>& epochs) {
  auto log = nlohmann::ordered_json::array();
  for (const EpochRecord& record : epochs) {
    auto& entry = log.emplace_back();
    entry["epoch"] = record.epoch;
    entry["iteration"] = record.iteration;
    entry["elapsed_time"] = record.elapsed_seconds;
    entry["main/loss"] = record.train.loss();
    entry["main/accuracy"] = record.train.accuracy();
    if (!record.validation) continue;
    entry["validation/main/loss"] = record.validation->loss();
    entry["validation/main/accuracy"] = record.validation->accuracy();
  }
  return log.dump(4) + "\n";
}

}  // namespace tenon
