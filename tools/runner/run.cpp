#include <fmt/core.h>

#include "base/text.hpp"
#include "commands.hpp"
#include "configs.hpp"
#include "json_output.hpp"
#include "run_display.hpp"
#include "terminal.hpp"

namespace tenon::runner {

int run_command(const RunArguments& arguments) {
  RunDisplay display(arguments.json ? stderr : stdout, arguments);
  const Job job = load_job(load_config(arguments), display.notes());
  const RunResult result =
      run(job, {job.config.output_dir, arguments.overwrite, arguments.log_interval}, display);

  std::vector<std::vector<std::string>> summary;
  if (const std::optional<Metrics>& last = result.epochs.back().validation) {
    summary.push_back({"correct", fmt::format("{}/{} ({:.2f}%) of the validation samples",
                                              last->correct, last->rows, 100 * last->accuracy())});
  }
  summary.push_back(
      {"time", fmt::format("{} in all: {} to start, {} an epoch", duration(result.total_seconds),
                           duration(result.startup_seconds), duration(result.epoch_seconds))});
  summary.push_back({"files", result.folder.string()});
  display.say("\n" + table(summary, "ll"));
  if (arguments.json) print(stdout, to_json(result));
  return 0;
}

}  // namespace tenon::runner
