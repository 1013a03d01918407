// Seven fields of three messages are written, which is too little to link protobuf for.
#include "report/events.hpp"

#include <array>
#include <bit>

namespace tenon::report {
namespace {

template <class Number>
std::string little_endian(Number number) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  return {bytes.begin(), bytes.end()};
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

// A field's key is its number times 8, plus the kind of its value.
std::string field(uint64_t number, int64_t value) { return varint(number * 8) + varint(value); }
std::string field(uint64_t number, double value) {
  return varint(number * 8 + 1) + little_endian(value);
}
std::string field(uint64_t number, const std::string& value) {
  return varint(number * 8 + 2) + varint(value.size()) + value;
}
std::string field(uint64_t number, float value) {
  return varint(number * 8 + 5) + little_endian(value);
}

std::string masked_crc32c(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1U ^ (crc & 1U) * 0x82F63B78U;
  }
  return little_endian(std::rotr(~crc, 15) + 0xA282EAD8U);
}

std::string framed(const std::string& event) {
  const std::string length = little_endian(uint64_t{event.size()});
  return length + masked_crc32c(length) + event + masked_crc32c(event);
}

enum EventField { wall_time_field = 1, step_field = 2, file_version_field = 3, summary_field = 5 };
enum SummaryField { value_field = 1 };
enum ValueField { tag_field = 1, simple_value_field = 2 };

}  // namespace

std::string first_event(double wall_time) {
  return framed(field(wall_time_field, wall_time) + field(file_version_field, "brain.Event:2"));
}

std::string event_of(const EpochRecord& record, double wall_time) {
  auto scalars = scalars_of(record);
  scalars.emplace_back("epoch", record.epoch);
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += field(value_field,
                     field(tag_field, tag) + field(simple_value_field, static_cast<float>(value)));
  }
  return framed(field(wall_time_field, wall_time) + field(step_field, record.iteration) +
                field(summary_field, summary));
}

}  // namespace tenon::report
