// A file's content, unpacked as it is read if it is gzip, however it is named.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace tenon {

class ByteStream {
 public:
  static std::unique_ptr<ByteStream> open(const std::filesystem::path& file);
  virtual ~ByteStream() = default;

  // Fills less than all of `target` only at the end.
  size_t read(std::span<std::byte> target);

  // The next bytes, which stay to be read.
  std::string_view peek(size_t count);

 private:
  virtual size_t produce(std::span<std::byte> target) = 0;

  std::string ahead_;
};

// What a file is, if it begins like something that people get in place of their data: "an HTML
// page". Otherwise empty.
std::string recognise_impostor(std::string_view start);

}  // namespace tenon
