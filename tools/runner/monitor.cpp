#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "live_table.hpp"
#include "monitor/formats.hpp"
#include "monitor/usage.hpp"
#include "terminal.hpp"
#include "vigil.hpp"

namespace tenon::runner {
namespace {

using namespace monitor;

double seconds_in(const std::string& interval) {
  const size_t end = std::min(interval.find_first_of("ms"), interval.size());
  const std::map<std::string, double> units = {{"ms", 0.001}, {"", 1}, {"s", 1}, {"m", 60}};
  const auto unit = units.find(interval.substr(end));
  const double seconds =
      unit == units.end() ? 0 : parse_real(interval.substr(0, end)).value_or(0) * unit->second;
  if (seconds >= 0.01 && seconds <= 86400) return seconds;
  throw Error(
      Fault::bad_input,
      fmt::format("--interval {}: it must be a time from 10ms to a day, such as 500ms or 2s",
                  interval));
}

std::vector<Card> choose(const Cards& cards, const std::vector<std::string>& wanted) {
  if (cards.all().empty()) throw Error(Fault::failed, "the NVIDIA driver finds no GPU");
  std::vector<Card> chosen = wanted.empty() ? cards.all() : std::vector<Card>();
  for (const std::string& id : wanted) {
    const auto found = std::ranges::find_if(cards.all(), [&](const Card& card) {
      return id == std::to_string(card.index) || id == card.uuid || id == card.bus;
    });
    if (found == cards.all().end()) {
      throw Error(Fault::bad_input,
                  fmt::format("there is no GPU '{}': the driver has {}, numbered from 0", id,
                              counted(std::ssize(cards.all()), "card")));
    }
    if (std::ranges::count(chosen, found->index, &Card::index) == 0) chosen.push_back(*found);
  }
  return chosen;
}

// Takes readings, and sends them where the flags say.
class Logger {
 public:
  explicit Logger(const MonitorArguments& arguments)
      : format_(arguments.format.value_or("csv"), arguments.query),
        around_a_command_(!arguments.command.empty()) {
    for (const Card& card : choose(cards_, arguments.ids)) watched_.push_back({card});
    if (!arguments.file.empty()) file_ = format_.open(arguments.file);
    const bool wants_rows = arguments.format || !arguments.query.empty() || arguments.count > 0;
    if (output_is_a_screen() && !around_a_command_ && (file_ || !wants_rows)) live_.emplace();
    if (!file_ && !live_) send(format_.header());
  }

  // False if nobody reads the rows any more.
  bool sample(bool as_rows = true) {
    std::string rows;
    for (auto& [card, usage, failed] : watched_) {
      const Reading reading = cards_.read(card);
      usage.add(clock_.seconds(), reading);
      rows += format_.row(card, reading);
      if (live_) live_->add(card, reading, cards_.processes(card));
      if (reading.failure != nullptr && !failed && !live_)
        print_note(fmt::format("GPU {}: {}", card.index, reading.failure));
      failed = reading.failure != nullptr;
    }
    if (live_) live_->draw();
    return !as_rows || (live_ && !file_) || send(rows);
  }

  void summarise() {
    sample(false);
    for (const auto& each : watched_) {
      print(stderr, fmt::format("GPU {} ({}) over {}: {}\n", each.card.index, each.card.name,
                                duration(clock_.seconds()), each.usage.summary()));
    }
  }

 private:
  struct Watched {
    Card card;
    Usage usage;
    bool failed = false;
  };

  bool send(const std::string& text) {
    if (file_) {
      file_->append(text);
    } else if (around_a_command_) {
      print(stderr, text);  // standard output is the command's
    } else {
      return print_result(text);
    }
    return true;
  }

  Format format_;
  Cards cards_;
  bool around_a_command_;
  std::vector<Watched> watched_;
  std::optional<GrowingFile> file_;
  std::optional<LiveTable> live_;
  Stopwatch clock_;
};

// Readings stay on the beat, however long each takes. Returns an exit status if one ended them.
std::optional<int> log_until_done(Logger& logger, Vigil& vigil, double interval, int64_t count) {
  const Stopwatch clock;
  for (int64_t taken = 1; logger.sample() && taken != count; ++taken) {
    if (const auto status = vigil.wait(interval - std::fmod(clock.seconds(), interval)))
      return status;
  }
  return std::nullopt;
}

// The command matters more than its log, so only a mistake in the flags keeps it from running.
int run_and_log(const MonitorArguments& arguments, Vigil& vigil, double interval) {
  std::optional<Logger> logger;
  try {
    logger.emplace(arguments);
  } catch (const Error& error) {
    if (error.fault() == Fault::bad_input) throw;
    print_note(fmt::format("GPU load is not logged: {}", error.what()));
  }
  vigil.start(arguments.command);
  try {
    if (logger) log_until_done(*logger, vigil, interval, arguments.count);
  } catch (const Error& error) {
    print_note(fmt::format("the log ends here: {}", error.what()));
  }
  std::optional<int> status;
  while (!(status = vigil.wait(interval))) {
    if (logger) logger->sample(false);
  }
  if (logger) logger->summarise();
  return *status;
}

}  // namespace

int monitor_command(const MonitorArguments& arguments) {
  const double interval = seconds_in(arguments.interval);
  Vigil vigil;
  if (!arguments.command.empty()) return run_and_log(arguments, vigil, interval);
  Logger logger(arguments);
  return log_until_done(logger, vigil, interval, arguments.count).value_or(0);
}

}  // namespace tenon::runner
