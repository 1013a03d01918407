#include <fmt/core.h>

#include "base/text.hpp"
#include "commands.hpp"
#include "configs.hpp"
#include "json_output.hpp"
#include "run_display.hpp"
#include "signals.hpp"
#include "terminal.hpp"

namespace tenon::runner {
namespace {

std::string summary(const RunResult& result, const GpuLoads& loads) {
  std::vector<std::vector<std::string>> rows;
  if (const std::optional<Metrics>& last = result.epochs.back().validation) {
    rows.push_back({"correct", fmt::format("{}/{} ({:.2f}%) of the validation samples",
                                           last->correct, last->rows, 100 * last->accuracy())});
  }
  if (result.epoch_seconds > 0) {
    rows.push_back(
        {"time", fmt::format("{} in all: {} to start, {} an epoch", duration(result.total_seconds),
                             duration(result.startup_seconds), duration(result.epoch_seconds))});
  }
  for (const auto& load : loads) rows.push_back({"GPU", load.second.summary()});
  rows.push_back({"files", result.folder.string()});
  return table(rows, "ll");
}

}  // namespace

int run_command(const RunArguments& arguments) {
  RunDisplay display(arguments.json ? stderr : stdout, arguments);
  Config config = load_config(arguments);
  if (arguments.resume) {
    config.model.weights.reset();  // the snapshot has later ones
    if (!arguments.overrides_key("output.dir")) config.output.dir.reset();
  }
  const Job job = load_job(std::move(config), display.notes());
  catch_stop_signals();
  const RunResult result = run(
      job, {job.config.output.dir, arguments.overwrite, {arguments.log_interval}, arguments.resume},
      display);

  if (result.finished) {
    display.say("\n" + summary(result, display.gpu_loads()));
  } else {
    print(stderr, how_to_resume(result));
  }
  if (arguments.json) print_result(to_json(result, display.gpu_loads()));
  return result.finished ? 0 : 128 + stop_signal();
}

}  // namespace tenon::runner
