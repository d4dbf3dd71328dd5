// An event file is a series of TFRecords, each holding one `Event` of TensorBoard's event.proto.

#include "files/scalar_log.hpp"

#include <fmt/core.h>
#include <boost/crc.hpp>

#include <array>
#include <bit>
#include <chrono>

namespace troupe::train {
namespace {

template <class Number>
std::string little_endian(Number number) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  return {bytes.begin(), bytes.end()};
}

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

// One field of a protocol buffer, in each of the four wire types.
std::string proto_field(unsigned field, std::uint64_t value) { return varint(field << 3U) + varint(value); }
std::string proto_field(unsigned field, double value) {
  return varint(field << 3U | 1U) + little_endian(value);
}
std::string proto_field(unsigned field, float value) {
  return varint(field << 3U | 5U) + little_endian(value);
}
std::string proto_field(unsigned field, const std::string& value) {
  return varint(field << 3U | 2U) + varint(value.size()) + value;
}

enum EventField : std::uint8_t { WallTime = 1, EventStep = 2, FileVersion = 3, Summary = 5, SessionLog = 7 };

/// The bytes, then their CRC-32C as TFRecord masks it.
std::string with_checksum(const std::string& bytes) {
  boost::crc_optimal<32, 0x1EDC'6F41, 0xFFFF'FFFF, 0xFFFF'FFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + little_endian(std::rotr(static_cast<std::uint32_t>(crc.checksum()), 15) + 0xA282'EAD8U);
}

double seconds_since_1970() {
  return std::chrono::duration<double>{std::chrono::system_clock::now().time_since_epoch()}.count();
}

/// TensorBoard reads a folder's files in the order of their names.
std::filesystem::path new_event_file(const std::filesystem::path& folder) {
  make_folder(folder);
  return folder / fmt::format("events.out.tfevents.{:.6f}.troupe", seconds_since_1970());
}

}  // namespace

ScalarLog::ScalarLog(const std::filesystem::path& folder, std::uint64_t first_step)
    : file_{new_event_file(folder), OutputFile::Mode::Append} {
  constexpr std::uint64_t session_start = 1;
  write_event(0, proto_field(FileVersion, std::string{"brain.Event:2"}));
  write_event(first_step, proto_field(SessionLog, proto_field(1, session_start)));
}

void ScalarLog::write(std::uint64_t step, const std::map<std::string, double>& scalars) {
  std::string values;
  for (const auto& [tag, value] : scalars) {
    if (tag != "step")
      values += proto_field(1, proto_field(1, tag) + proto_field(2, static_cast<float>(value)));
  }
  write_event(step, proto_field(Summary, values));
}

void ScalarLog::write_event(std::uint64_t step, const std::string& content) {
  const std::string event =
      proto_field(WallTime, seconds_since_1970()) + proto_field(EventStep, step) + content;
  file_.write(with_checksum(little_endian(std::uint64_t{event.size()})) + with_checksum(event));
}

}  // namespace troupe::train
