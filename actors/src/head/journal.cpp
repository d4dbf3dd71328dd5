#include "head/journal.hpp"

#include <unistd.h>

#include "protocol/wire.hpp"

namespace troupe::detail {
namespace {

constexpr std::string_view journal_failure = "cannot use the head's journal";

/// A file holds its generation, and then each record after its size. All numbers take eight bytes.
struct JournalFile {
  std::uint64_t generation = 0;
  std::vector<std::string> records;
  std::size_t whole_bytes = 0;  ///< What follows these is a record that was cut short.
};

JournalFile read_journal_file(const Fd& file) {
  lseek(file.get(), 0, SEEK_SET);
  const std::string bytes = read_all(file, journal_failure);
  std::string_view rest = bytes;
  JournalFile found;
  std::uint64_t size = 0;
  if (rest.size() < sizeof found.generation) return {};
  wire::get(rest, found.generation);
  while (rest.size() >= sizeof size) {
    wire::get(rest, size);
    if (size > rest.size()) break;
    found.records.emplace_back(wire::take(rest, size));
    found.whole_bytes = bytes.size() - rest.size();
  }
  return found.records.empty() ? JournalFile{} : found;
}

void cut_journal_file(const Fd& file, std::size_t size) {
  if (ftruncate(file.get(), static_cast<off_t>(size)) != 0) throw_errno(journal_failure);
  lseek(file.get(), 0, SEEK_END);
}

}  // namespace

std::vector<std::string> FileJournal::read() {
  JournalFile latest = read_journal_file(files_[0]);
  if (JournalFile other = read_journal_file(files_[1]); other.generation > latest.generation)
    latest = std::move(other);
  generation_ = latest.generation;
  cut_journal_file(file_in_use(), latest.whole_bytes);
  return std::move(latest.records);
}

void FileJournal::append(std::string_view record) {
  write_all(file_in_use(), wire::encode(std::uint64_t{record.size()}).append(record), journal_failure);
}

void FileJournal::start_over(std::string_view first_record) {
  const Fd& replaced = file_in_use();
  ++generation_;
  cut_journal_file(file_in_use(), 0);
  write_all(file_in_use(), wire::encode(generation_), journal_failure);
  append(first_record);
  cut_journal_file(replaced, 0);
}

}  // namespace troupe::detail
