#include "vigil.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/stopwatch.hpp"
#include "terminal.hpp"

namespace tenon::runner {

Vigil::Vigil() {
  static_cast<void>(
      std::signal(SIGCHLD, SIG_DFL));  // ignored, it would take the command's status away
  sigemptyset(&awaited_);
  for (const int signal : {SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (signal != SIGHUP || action.sa_handler != SIG_IGN) sigaddset(&awaited_, signal);  // nohup
  }
  pthread_sigmask(SIG_BLOCK, &awaited_, &blocked_before_);
}

void Vigil::start(std::vector<std::string> command) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  sigset_t ignored_by_main;
  sigemptyset(&ignored_by_main);
  for (const int signal : {SIGPIPE, SIGXFSZ}) sigaddset(&ignored_by_main, signal);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked_before_);
  posix_spawnattr_setsigdefault(&attributes, &ignored_by_main);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  const int problem =
      posix_spawnp(&command_, arguments[0], nullptr, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (problem == 0) return;
  print_error("cannot run " + command[0] + ": " + std::strerror(problem));
  status_ = problem == ENOENT ? 127 : 126;  // as a shell has them
}

std::optional<int> Vigil::wait(double seconds) {
  for (const Stopwatch waited; !status_;) {
    const double left = std::max(seconds - waited.seconds(), 0.0);
    const timespec timeout{static_cast<time_t>(left), static_cast<long>(std::fmod(left, 1) * 1e9)};
    siginfo_t origin{};
    const int signal = sigtimedwait(&awaited_, &origin, &timeout);
    if (signal < 0 && errno == EAGAIN) break;
    if (signal == SIGCHLD) {
      int status = 0;
      if (command_ == 0 || waitpid(command_, &status, WNOHANG) != command_) continue;
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else if (signal > 0 && command_ == 0) {
      status_ = 128 + signal;
    } else if (signal > 0 && origin.si_code != SI_KERNEL) {  // Ctrl-C has reached it already
      kill(command_, signal);
    }
  }
  return status_;
}

}  // namespace tenon::runner
