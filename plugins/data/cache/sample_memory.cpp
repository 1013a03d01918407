#include "cache/sample_memory.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <cstdlib>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/machine.hpp"
#include "base/text.hpp"
#include "cache/folder.hpp"
#include "data/refusal.hpp"

namespace tenon {
namespace {

Array::Memory map_scratch_file(uint64_t bytes) {
  const std::filesystem::path folder = samples_folder();
  require_room(folder, bytes);
  std::string name = folder / "scratch-XXXXXX";
  const Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (file.number() < 0) fail_to_write(folder);
  unlink(name.c_str());
  // With its blocks reserved, a disk that fills up later cannot end the process with SIGBUS.
  errno = posix_fallocate(file.number(), 0, static_cast<off_t>(bytes));
  if (errno != 0) fail_to_write(folder);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
  if (start == MAP_FAILED) {
    throw CacheUnusable(
        fmt::format("a file in {} cannot be mapped: {}", folder.string(), last_system_error()));
  }
  return {static_cast<std::byte*>(start), [bytes](std::byte* memory) { munmap(memory, bytes); }};
}

}  // namespace

Array::Memory SampleMemory::memory_for(uint64_t bytes, const std::string& what,
                                       const std::string& hint) const {
  if (limits_.exceeds_host(bytes)) {
    try {
      return map_scratch_file(bytes);
    } catch (const CacheUnusable& reason) {
      const std::string remedy =
          fmt::format("{}; TENON_DATA_DIR names another folder", reason.what());
      require_memory(
          bytes, what,
          "it could stream from a disk, but " + remedy + (hint.empty() ? "" : ". " + hint));
      if (note_) note_(fmt::format("{} of samples stay in memory: {}", byte_size(bytes), remedy));
    }
  }
  require_memory(bytes, what, hint);
  try {
    return Array::heap_memory(bytes);
  } catch (const std::bad_alloc&) {
    refuse(fmt::format("{} needs {} of memory, which is not free", what, byte_size(bytes)), hint);
  }
}

Array SampleMemory::allocate(Type type, const Shape& shape, const std::string& what,
                             const std::string& hint) const {
  // The array may outlive whoever takes the notes.
  const auto allocator = [silent = SampleMemory(limits_, {})](uint64_t bytes) {
    return silent.memory_for(bytes, "a copy of the samples", {});
  };
  return {type, shape, memory_for(bytes_of(type, shape), what, hint), allocator};
}

}  // namespace tenon
