#include "data/byte_stream.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.hpp"
#include "base/input_file.hpp"
#include "base/text.hpp"

namespace tenon {
namespace {

constexpr std::string_view gzip_magic = "\x1f\x8b";
constexpr int max_packings = 3;  // some servers pack a .gz again

class FileStream : public ByteStream {
 public:
  explicit FileStream(const std::filesystem::path& path) : file_(path) {}

 private:
  size_t produce(std::span<std::byte> target) override { return file_.read(target); }

  InputFile file_;
};

// zlib's gzread would do for one packing, but it only reads from a file.
class GzipStream : public ByteStream {
 public:
  GzipStream(std::unique_ptr<ByteStream> packed, std::string name)
      : packed_(std::move(packed)), name_(std::move(name)) {
    if (inflateInit2(&zlib_, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  GzipStream(const GzipStream&) = delete;
  GzipStream& operator=(const GzipStream&) = delete;
  ~GzipStream() override { inflateEnd(&zlib_); }

 private:
  size_t produce(std::span<std::byte> target) override {
    size_t done = 0;
    while (done < target.size()) {
      if (zlib_.avail_in == 0) {
        zlib_.next_in = reinterpret_cast<Bytef*>(input_.data());
        zlib_.avail_in = static_cast<uInt>(packed_->read(input_));
      }
      if (between_members_) {
        // Like gzip, read on into a further member, and take anything else for padding.
        if (zlib_.avail_in == 0 || *zlib_.next_in != Bytef{gzip_magic[0]}) break;
        inflateReset(&zlib_);
      }
      const auto room = static_cast<uInt>(std::min<size_t>(target.size() - done, 1U << 30U));
      zlib_.next_out = reinterpret_cast<Bytef*>(target.data() + done);
      zlib_.avail_out = room;
      const int status = inflate(&zlib_, Z_NO_FLUSH);
      if (status == Z_BUF_ERROR) fail("is cut short: its gzip stream does not end");
      if (status != Z_OK && status != Z_STREAM_END) {
        fail(fmt::format("is damaged: {}", zlib_.msg != nullptr ? zlib_.msg : zError(status)));
      }
      between_members_ = status == Z_STREAM_END;
      done += room - zlib_.avail_out;
    }
    return done;
  }

  [[noreturn]] void fail(const std::string& predicate) const {
    throw Error(Fault::bad_input, name_ + " " + predicate, "copy or download it again");
  }

  std::unique_ptr<ByteStream> packed_;
  std::string name_;
  std::vector<std::byte> input_ = std::vector<std::byte>(size_t{1} << 16U);
  z_stream zlib_{};
  bool between_members_ = false;
};

}  // namespace

std::unique_ptr<ByteStream> ByteStream::open(const std::filesystem::path& file) {
  std::unique_ptr<ByteStream> stream = std::make_unique<FileStream>(file);
  for (int packings = 0; stream->peek(gzip_magic.size()) == gzip_magic; ++packings) {
    if (packings == max_packings) {
      throw Error(Fault::bad_input,
                  fmt::format("{} is packed more than {} times", file.string(), max_packings));
    }
    stream = std::make_unique<GzipStream>(std::move(stream), file.string());
  }
  return stream;
}

size_t ByteStream::read(std::span<std::byte> target) {
  const size_t early = std::min(ahead_.size(), target.size());
  std::ranges::copy(std::as_bytes(std::span(ahead_).first(early)), target.begin());
  ahead_.erase(0, early);
  return early + produce(target.subspan(early));
}

std::string_view ByteStream::peek(size_t count) {
  const size_t known = ahead_.size();
  if (known < count) {
    ahead_.resize(count);
    ahead_.resize(known + produce(std::as_writable_bytes(std::span(ahead_).subspan(known))));
  }
  return std::string_view(ahead_).substr(0, count);
}

std::string recognise_impostor(std::string_view start) {
  if (start.empty()) return "empty";
  const std::string lower = lowercase(start);
  const auto has = [&](const char* part) { return lower.find(part) != std::string::npos; };
  if (has("<!doctype html") || has("<html")) return "an HTML page, probably a server's error";
  if (lower.starts_with("<?xml")) return "an XML page, probably a server's error";
  if (lower.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer, which `git lfs pull` replaces with the data";
  }
  if (start.starts_with("PK\x03\x04")) return "a ZIP archive";
  return "";
}

}  // namespace tenon
