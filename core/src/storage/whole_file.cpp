#include "storage/whole_file.hpp"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.hpp"
#include "storage/descriptor.hpp"

namespace tenon {
namespace {

bool write_all(int file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes = bytes.subspan(static_cast<size_t>(written));
  }
  return true;
}

}  // namespace

void write_whole(const std::filesystem::path& file,
                 const std::vector<std::span<const std::byte>>& parts) {
  const std::filesystem::path partial =
      file.parent_path() / ("." + file.filename().string() + ".partial");
  const Descriptor output(::open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  bool sound = output.number() >= 0;
  for (const auto& part : parts) sound = sound && write_all(output.number(), part);
  if (sound && ::fsync(output.number()) == 0 && std::rename(partial.c_str(), file.c_str()) == 0) {
    return;
  }
  const std::string cause = std::generic_category().message(errno);
  ::unlink(partial.c_str());
  throw Error(Fault::failed, "cannot write " + file.string() + ": " + cause);
}

}  // namespace tenon
