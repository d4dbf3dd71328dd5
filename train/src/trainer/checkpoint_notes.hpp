#pragma once

#include <troupe/runtime/error.hpp>
#include <troupe/train/checkpoint.hpp>

#include <fmt/core.h>

#include <charconv>
#include <optional>
#include <string>

namespace troupe::train {

/// Names the checkpoint by `path`, or by its step if `path` is empty.
[[noreturn]] inline void refuse_note(const RunRecord& record, const std::string& path,
                                     const std::string& name, const std::string& fault) {
  throw InvalidData{fmt::format("the checkpoint {} is damaged: the note \"{}\" in its manifest.json {}",
                                path.empty() ? fmt::format("of step {}", record.step) : path, name, fault)};
}

/// Nothing if there is no such note. Throws InvalidData unless the whole note is a `Number`.
template <class Number>
std::optional<Number> number_in_note(const RunRecord& record, const std::string& name,
                                     const std::string& path = {}) {
  const auto note = record.notes.find(name);
  if (note == record.notes.end()) return std::nullopt;
  const std::string& text = note->second;
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) {
    refuse_note(record, path, name,
                fmt::format("is \"{:.40}\", which is not a {}", text,
                            std::is_integral_v<Number> ? "count" : "number"));
  }
  return number;
}

}  // namespace troupe::train
