#include "storage/run_folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "storage/whole_file.hpp"

namespace tenon {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view signature = "# Written by Tenon";
constexpr const char* choose_another = "name another folder with -o";

[[noreturn]] void unusable(const fs::path& folder, const std::error_code& problem) {
  throw Error(Fault::bad_input,
              fmt::format("cannot write to {}: {}", folder.string(), problem.message()),
              choose_another);
}

void create(const fs::path& folder) {
  std::error_code problem;
  fs::create_directories(folder, problem);
  if (problem) unusable(folder, problem);
  if (::access(folder.c_str(), W_OK | X_OK) != 0)
    unusable(folder, {errno, std::generic_category()});
}

// A convenience, so a file system without links, or a user's own `latest`, is no error.
void link_latest(const fs::path& folder) {
  const fs::path latest = folder.parent_path() / "latest";
  const fs::path fresh = folder.parent_path() / (".latest-" + folder.filename().string());
  std::error_code ignored;
  if (!fs::is_symlink(latest, ignored) && fs::exists(latest, ignored)) return;
  fs::create_directory_symlink(folder.filename(), fresh, ignored);
  fs::rename(fresh, latest, ignored);
}

}  // namespace

fs::path RunFolder::next_numbered(const fs::path& parent) {
  create(parent);
  int64_t number = 0;
  for (const auto& entry : fs::directory_iterator(parent)) {
    const int64_t taken = parse_integer(entry.path().filename().string()).value_or(0);
    if (taken < INT32_MAX) number = std::max(number, taken);
  }
  // Creating a folder is atomic, so of two runs that want one number, one moves on.
  while (true) {
    fs::path folder = parent / fmt::format("{:03}", ++number);
    std::error_code problem;
    if (fs::create_directory(folder, problem)) {
      link_latest(folder);
      return folder;
    }
    if (problem) unusable(folder, problem);
  }
}

RunFolder::RunFolder(fs::path path, bool overwrite) : path_(std::move(path)) {
  create(path_);
  // The kernel drops the lock with the process, however that ends.
  lock_ = Descriptor(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (::flock(lock_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error(Fault::bad_input, "another run is writing to " + path_.string(), choose_another);
  }
  clear(overwrite);
}

void RunFolder::clear(bool overwrite) const {
  std::string first_line;
  std::ifstream stream(config());
  const bool holds_a_run = std::getline(stream, first_line) && first_line.starts_with(signature);
  if (holds_a_run && !overwrite) {
    throw Error(Fault::bad_input, path_.string() + " holds another run",
                "name another folder with -o, or replace that run with --overwrite");
  }
  // The config goes last: until then it vouches for the others.
  for (const fs::path& file : {model(), log(), config()}) {
    if (holds_a_run) fs::remove(file);
    if (!fs::exists(fs::symlink_status(file))) continue;
    throw Error(Fault::bad_input,
                fmt::format("a run would replace {}, which Tenon did not write", file.string()),
                choose_another);
  }
}

void RunFolder::write_config(const std::string& yaml) const {
  write_whole(config(), fmt::format("{} {}: this run's config, with the defaults filled in.\n{}",
                                    signature, TENON_VERSION, yaml));
}

}  // namespace tenon
