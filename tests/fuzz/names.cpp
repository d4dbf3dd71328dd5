// Instrument: train/src/hub/names.cpp
// Instrument: datasets/src/formats/type_names.cpp datasets/src/storage/s3_client.cpp

#include "hub/names.hpp"

#include <troupe/datasets/object_store.hpp>
#include <troupe/runtime/error.hpp>

#include "formats/type_names.hpp"
#include "targets.hpp"

#include <filesystem>

namespace troupe::fuzz {
namespace {

bool stays_below(const std::filesystem::path& path) {
  return path.is_relative() && std::ranges::none_of(path, [](const std::filesystem::path& part) {
           return part.empty() || part == "." || part == "..";
         });
}

void read_s3_uri(std::string_view text) {
  const std::string uri = datasets::normal_uri(text);
  insist(stays_below(uri.substr(std::string_view{"s3://"}.size())), "a key stays in its bucket");
  insist(datasets::normal_uri(uri) == uri, "a normal URI stays as it is");
}

void read_hub_name(std::string_view text) {
  const auto name = train::hub::ModelName::parse(text);
  insist(stays_below(name.repository) && stays_below(name.revision) &&
             name.text().find('\0') == std::string::npos,
         "a hub name stays in the cache");
  const auto again = train::hub::ModelName::parse(name.text());
  insist(again.repository == name.repository && again.revision == name.revision,
         "a hub name survives being written again");
}

void read_type_name(const std::string& text) {
  const datasets::Type type = datasets::type_named(text);
  const std::optional<std::string> name = datasets::name_of_type(type);
  insist(name && datasets::type_named(*name)->Equals(type), "a type survives being named again");
}

}  // namespace

/// An s3:// URI, a column's type after "type=", or else a model's name on the hub. Nothing is looked up.
void names(std::string_view input) {
  constexpr std::string_view type_prefix = "type=";
  if (datasets::is_remote(input)) {
    read_s3_uri(input);
  } else if (input.starts_with(type_prefix)) {
    read_type_name(std::string{input.substr(type_prefix.size())});
  } else {
    read_hub_name(input);
  }
}

}  // namespace troupe::fuzz
