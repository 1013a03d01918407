// The machine's GPUs, as the monitor plugin sees them: all of them, in the driver's order.
#pragma once

#include <private/monitor.h>

#include <array>
#include <chrono>
#include <string>
#include <vector>

namespace tenon::monitor {

struct Card {
  uint32_t index;
  std::string name, uuid, bus;
};

struct Reading {
  std::chrono::system_clock::time_point time;
  std::array<double, TENON_GAUGE_COUNT> gauges;  // NaN for what is not known
  const char* failure;                           // null, or why nothing is
};

struct Process {
  uint32_t id;
  std::string name;
  double bytes;
};

class Cards {
 public:
  Cards();  // throws if there is no driver

  [[nodiscard]] const std::string& driver_version() const { return driver_version_; }
  [[nodiscard]] const std::vector<Card>& all() const { return cards_; }
  [[nodiscard]] Reading read(const Card& card) const;
  [[nodiscard]] std::vector<Process> processes(const Card& card) const;

 private:
  const tenon_monitor* table_;
  std::string driver_version_;
  std::vector<Card> cards_;
};

}  // namespace tenon::monitor
