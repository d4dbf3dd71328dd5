#include "batch/progress_folder.hpp"

#include <troupe/datasets/files.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace troupe::train {
namespace {

constexpr int progress_version = 1;

std::string whole_file(const std::filesystem::path& file) {
  return datasets::InputFile{file}.read_some(0, SIZE_MAX);
}

void require_same_run(const Json& run, const std::filesystem::path& file) {
  const Json saved = JsonField::parse(whole_file(file), file);
  if (const std::uint64_t version = JsonField{saved, file}["version"].count(); version != progress_version) {
    throw Unsupported{fmt::format("{} has version {}, and this Troupe reads version {}", file.string(),
                                  version, progress_version)};
  }
  for (const auto& [key, value] : run.items()) {
    if (saved.contains(key) && saved[key] == value) continue;
    throw InvalidArgument{fmt::format("cannot resume: {} is not what it was. To start afresh, remove {}", key,
                                      file.parent_path().string())};
  }
}

}  // namespace

void RowProgress::append(const RowProgress& later) {
  tokens.insert(tokens.end(), later.tokens.begin(), later.tokens.end());
  text += later.text;
  finished = later.finished;
}

ProgressFolder::ProgressFolder(const std::filesystem::path& path, const Json& run, bool resume)
    : path_{path}, lock_{path} {
  const std::filesystem::path file = path / "run.json";
  for (const auto& entry : std::vector(std::filesystem::directory_iterator{path}, {})) {
    // What a killed write of a part has left.
    if (entry.path().filename().string().starts_with(".troupe-partial-")) remove_all(entry.path());
  }
  const auto has_entry = [&path](const auto& is_wanted) {
    return std::ranges::any_of(std::filesystem::directory_iterator{path}, is_wanted,
                               [](const auto& entry) { return entry.path().filename().string(); });
  };
  // A run that failed before it had any result binds no later one.
  if (exists(file) && has_entry([](const std::string& name) { return name.starts_with("part-"); })) {
    if (!resume) {
      throw AlreadyExists{path.string() +
                          " holds an unfinished run; go on with --resume, or remove that folder"};
    }
    require_same_run(run, file);
    return;
  }
  // An unfinished write of run.json has that in its name too.
  if (has_entry([](const std::string& name) { return name.find("run.json") == std::string::npos; }))
    throw AlreadyExists{path.string() + " is needed for this run's progress, but holds other files"};
  Json versioned = run;
  versioned["version"] = progress_version;
  write_atomically(file, versioned.dump(2) + "\n");
}

std::filesystem::path ProgressFolder::finished_part(std::size_t part) const {
  return path_ / fmt::format("part-{:09}.parquet", part);
}

std::filesystem::path ProgressFolder::journal(std::size_t part) const {
  return path_ / fmt::format("part-{:09}.jsonl", part);
}

std::map<std::size_t, RowProgress> ProgressFolder::read_journal(std::size_t part,
                                                                std::size_t row_count) const {
  const std::filesystem::path file = journal(part);
  if (!exists(file)) return {};
  const std::string lines = whole_file(file);
  std::map<std::size_t, RowProgress> rows;
  std::size_t begin = 0;
  for (std::size_t end = lines.find('\n'); end != std::string::npos; end = lines.find('\n', begin)) {
    // After a power cut the unsynced end may be anything. What is dropped is generated again.
    const std::string_view text = std::string_view{lines}.substr(begin, end - begin);
    if (!Json::accept(text)) break;
    const Json parsed = JsonField::parse(text, file);
    const JsonField line{parsed, file};
    if (line["row"].count() >= row_count) line["row"].refuse(fmt::format("below {}", row_count));
    const std::vector<std::size_t> tokens = line["tokens"].counts();
    if (std::ranges::any_of(tokens, [](std::size_t token) { return token > INT32_MAX; }))
      line["tokens"].refuse("a list of token ids");
    rows[line["row"].count()].append(
        {{tokens.begin(), tokens.end()}, line["text"].text(), line["finished"].flag()});
    begin = end + 1;
  }
  if (begin != lines.size()) resize_file(file, begin);
  return rows;
}

void ProgressFolder::add_to_journal(std::size_t part, const std::map<std::size_t, RowProgress>& added) const {
  if (added.empty()) return;
  std::string lines;
  for (const auto& [row, more] : added) {
    lines +=
        Json{{"row", row}, {"tokens", more.tokens}, {"text", more.text}, {"finished", more.finished}}.dump();
    lines += '\n';
  }
  OutputFile file{journal(part), OutputFile::Mode::Append};
  file.write(lines);
  file.sync();
}

void ProgressFolder::remove_journal(std::size_t part) const { remove(journal(part)); }

}  // namespace troupe::train
