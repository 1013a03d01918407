#include "data/idx.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/error.hpp"
#include "base/machine.hpp"
#include "base/text.hpp"
#include "data/byte_stream.hpp"

namespace tenon {
namespace {

template <class T>
T from_big_endian(const std::byte* bytes) {
  std::array<std::byte, sizeof(T)> copy{};
  std::memcpy(copy.data(), bytes, sizeof(T));
  if constexpr (std::endian::native == std::endian::little) std::ranges::reverse(copy);
  return std::bit_cast<T>(copy);
}

class IdxReader {
 public:
  explicit IdxReader(const std::filesystem::path& file)
      : name_(file.string()), stream_(ByteStream::open(file)) {}

  Array read() {
    const std::string start(stream_->peek(256));
    if (start.size() < 4 || start[0] != 0 || start[1] != 0 || start[3] == 0) not_idx(start);
    switch (start[2]) {
      case 0x08:
        return read_as<uint8_t, uint8_t>(start[3]);
      case 0x09:
        return read_as<int8_t, int32_t>(start[3]);
      case 0x0B:
        return read_as<int16_t, int32_t>(start[3]);
      case 0x0C:
        return read_as<int32_t, int32_t>(start[3]);
      case 0x0D:
        return read_as<float, float>(start[3]);
      case 0x0E:
        return read_as<double, float>(start[3]);
      default:
        not_idx(start);
    }
  }

 private:
  [[noreturn]] void fail(const std::string& predicate, std::string hint = {}) const {
    throw Error(Fault::bad_input, name_ + " " + predicate, std::move(hint));
  }

  [[noreturn]] void not_idx(const std::string& start) const {
    const std::string impostor = recognise_impostor(start);
    if (!impostor.empty()) fail("is not an IDX file: it is " + impostor);
    fail("is not an IDX file, which begins with two zero bytes, a type and a rank");
  }

  Shape read_shape(size_t rank) {
    std::vector<std::byte> header(4 * (1 + rank));
    if (stream_->read(header) != header.size()) fail("is cut short inside its header");
    Shape shape;
    for (size_t axis = 1; axis <= rank; ++axis) {
      shape.push_back(from_big_endian<uint32_t>(&header[4 * axis]));
    }
    if (elements(shape) == 0) fail("holds nothing: its shape is " + to_string(shape));
    return shape;
  }

  [[nodiscard]] Array make_room(Type type, const Shape& shape) const {
    const uint64_t bytes = bytes_of(type, shape);
    require_memory(bytes, fmt::format("{}, whose header says {},", name_, to_string(shape)));
    try {
      return {type, shape};
    } catch (const std::bad_alloc&) {
      fail(fmt::format("says in its header that it is {}, and {} of memory are not free",
                       to_string(shape), byte_size(bytes)));
    }
  }

  template <class Stored, class Kept>
  Array read_as(char rank) {
    const Shape shape = read_shape(static_cast<unsigned char>(rank));
    Array array = make_room(type_of<Kept>(), shape);
    const std::span<Kept> values = array.as<Kept>();

    std::vector<std::byte> chunk(size_t{1} << 18U);
    for (size_t done = 0; done < values.size();) {
      const size_t wanted = std::min(chunk.size() / sizeof(Stored), values.size() - done);
      const auto part = std::span(chunk).first(wanted * sizeof(Stored));
      const size_t count = stream_->read(part) / sizeof(Stored);
      if (count < wanted) {
        fail(fmt::format("is cut short: its header promises {}, but it holds {}",
                         counted(std::ssize(values), "value"),
                         grouped(static_cast<int64_t>(done + count))),
             "copy or download it again");
      }
      if constexpr (std::is_same_v<Stored, uint8_t>) {
        std::memcpy(&values[done], part.data(), count);
      } else {
        for (size_t i = 0; i < count; ++i) {
          // NOLINTNEXTLINE(bugprone-signed-char-misuse): the format's i8 is a number
          values[done + i] = static_cast<Kept>(from_big_endian<Stored>(&part[i * sizeof(Stored)]));
        }
      }
      done += count;
    }
    // Reading to the end is also what checks gzip's checksum.
    if (!stream_->peek(1).empty()) {
      fail(fmt::format("is damaged: it holds more than the {} of its header", to_string(shape)));
    }
    return array;
  }

  std::string name_;
  std::unique_ptr<ByteStream> stream_;
};

}  // namespace

Array read_idx(const std::filesystem::path& file) { return IdxReader(file).read(); }

}  // namespace tenon
