// The waiting of `tenon monitor`: for the next reading, a signal, or the end of a command.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

namespace tenon::runner {

class Vigil {
 public:
  Vigil();  // holds back the signals that it waits for; make it before any thread starts

  void start(std::vector<std::string> command);  // signals are passed on to it from here

  // Returns the exit status as soon as there is one: the command's, or without one a signal's.
  std::optional<int> wait(double seconds);

 private:
  sigset_t awaited_{}, blocked_before_{};
  pid_t command_ = 0;
  std::optional<int> status_;
};

}  // namespace tenon::runner
