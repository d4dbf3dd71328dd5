#include "checkpoint/manifest.hpp"

#include <troupe/datasets/text.hpp>

#include "files/json.hpp"
#include "files/output_file.hpp"
#include "files/paths.hpp"

#include <algorithm>
#include <cmath>

namespace troupe::train {
namespace {

constexpr std::uint64_t most_manifest_bytes = std::uint64_t{1} << 30U;
constexpr const char* manifest_format = "troupe-checkpoint";

/// A name that cannot lead out of the folder.
std::string plain_file_name(const std::string& name, const JsonField& field) {
  if (name.empty() || name.starts_with('.') ||
      name.find_first_of(std::string_view{"/\0", 2}) != std::string::npos) {
    field.refuse("named as a file in the same folder");
  }
  return name;
}

std::map<std::string, std::string> texts_if_any(const JsonField& manifest, const std::string& key) {
  std::map<std::string, std::string> texts;
  if (!manifest.has(key)) return texts;
  for (const auto& [name, text] : manifest[key].members()) texts[name] = text.text();
  return texts;
}

RunRecord run_record_in(const JsonField& manifest) {
  const JsonField data = manifest["data"];
  RunRecord run{.step = manifest["step"].count(),
                .learning_rate = manifest["learning_rate"].number(),
                .data = {.sequences_taken = data["sequences_taken"].count(),
                         .tokens = data["tokens"].count(),
                         .sequence_length = data["sequence_length"].count(),
                         .shuffle = data["shuffle"].flag(),
                         .seed = data["seed"].count()}};
  for (const auto& [name, text] : manifest["model_files"].members())
    run.model_texts[plain_file_name(name, text)] = text.text();
  run.positions = texts_if_any(manifest, "positions");
  run.notes = texts_if_any(manifest, "notes");
  return run;
}

ShardRecord shard_record_in(const JsonField& field) {
  ShardRecord shard{.file = plain_file_name(field["file"].text(), field["file"]),
                    .seal = {field["bytes"].count()}};
  const std::string digest = field["sha256"].text();
  if (digest.size() != shard.seal.sha256.size()) field["sha256"].refuse("64 hexadecimal digits");
  std::ranges::copy(digest, shard.seal.sha256.begin());
  for (const JsonField& range : field["ranges"].items()) {
    shard.ranges.push_back({range["tensor"].text(), range["first"].count(), range["count"].count()});
  }
  return shard;
}

}  // namespace

Manifest Manifest::read(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / file_name;
  if (!folder_exists(folder)) throw NotFound{"there is no checkpoint folder " + folder.string()};
  if (!path_exists(file))
    throw InvalidData{folder.string() + " has no manifest.json, so it is not a complete checkpoint"};
  const Json root = JsonField::parse(datasets::read_text(file, most_manifest_bytes), file);
  const JsonField field{root, file};
  if (field["format"].text() != manifest_format) field["format"].refuse(manifest_format);
  if (field["version"].count() != version) {
    throw Unsupported{file.string() + " has format version " + std::to_string(field["version"].count()) +
                      ", and this Troupe reads version " + std::to_string(version)};
  }
  Manifest manifest{.run = run_record_in(field)};
  for (const JsonField& tensor : field["tensors"].items()) {
    manifest.tensors.push_back({tensor["name"].text(), tensor["shape"].counts()});
  }
  for (const JsonField& shard : field["shards"].items()) manifest.shards.push_back(shard_record_in(shard));
  return manifest;
}

void Manifest::write(const std::filesystem::path& folder) const {
  if (!std::isfinite(run.learning_rate))
    throw InvalidArgument{"a checkpoint's `learning_rate` is not finite"};
  Json root{{"format", manifest_format},
            {"version", version},
            {"step", run.step},
            {"learning_rate", run.learning_rate},
            {"data",
             {{"sequences_taken", run.data.sequences_taken},
              {"tokens", run.data.tokens},
              {"sequence_length", run.data.sequence_length},
              {"shuffle", run.data.shuffle},
              {"seed", run.data.seed}}},
            {"model_files", run.model_texts},
            {"positions", run.positions},
            {"notes", run.notes},
            {"tensors", Json::array()},
            {"shards", Json::array()}};
  for (const auto& [name, shape] : tensors) root["tensors"].push_back({{"name", name}, {"shape", shape}});
  for (const auto& [file, seal, ranges] : shards) {
    Json listed = Json::array();
    for (const auto& [tensor, first, count] : ranges)
      listed.push_back({{"tensor", tensor}, {"first", first}, {"count", count}});
    root["shards"].push_back({{"file", file},
                              {"bytes", seal.bytes},
                              {"sha256", std::string{seal.sha256.begin(), seal.sha256.end()}},
                              {"ranges", std::move(listed)}});
  }
  try {
    const std::string text = root.dump(1) + "\n";
    if (text.size() > most_manifest_bytes) {
      throw LimitExceeded{(folder / file_name).string() +
                          " would be past the limit of 1 GiB, and could not be read"};
    }
    write_atomically(folder / file_name, text);
  } catch (const Json::type_error& error) {
    throw InvalidArgument{std::string{"a checkpoint's names and notes must be UTF-8: "} + error.what()};
  }
}

}  // namespace troupe::train
