#include "config/key_suggestions.hpp"

#include "config/foreign_keys.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <optional>
#include <set>

namespace troupe::train {
namespace {

using KeyList = std::vector<std::string>;

std::string_view key_section(std::string_view key) { return key.substr(0, key.find('.')); }

std::string_view key_name(std::string_view key) { return key.substr(key.rfind('.') + 1); }

/// In lower case, with underscores for hyphens.
std::string normalized_key(std::string_view key) {
  std::string result{key};
  for (char& letter : result)
    letter = letter == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return result;
}

/// How many letters must be added, dropped, changed or swapped with a neighbour to turn `a` into `b`.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector typos(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) typos[i][0] = i;
  for (std::size_t j = 0; j <= b.size(); ++j) typos[0][j] = j;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t changed = typos[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      typos[i][j] = std::min({typos[i - 1][j] + 1, typos[i][j - 1] + 1, changed});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        typos[i][j] = std::min(typos[i][j], typos[i - 2][j - 2] + 1);
    }
  }
  return typos.back().back();
}

/// Two typos turn a short word into another word, so only a long name is allowed them.
bool is_near_spelling(std::string_view typed, std::string_view name) {
  const std::size_t allowed = name.size() < 4 ? 0 : name.size() < 10 ? 1 : 2;
  return edit_distance(typed, name) <= allowed;
}

std::string did_you_mean(const KeyList& keys) {
  return fmt::format("did you mean {}?", fmt::join(keys, " or "));
}

/// `key` as this config has it. In RLHF, a phase's section such as [sft] repeats the keys of [run] and
/// [optimizer], and someone who writes in that section means its own.
std::optional<std::string> key_for(std::string_view key, std::string_view unknown, const KeyList& known) {
  if (key.starts_with("run.") || key.starts_with("optimizer.")) {
    std::string own = fmt::format("{}.{}", key_section(unknown), key_name(key));
    if (std::ranges::count(known, own) != 0) return own;
  }
  if (std::ranges::count(known, key) == 0) return std::nullopt;
  return std::string{key};
}

/// Nothing if the entry speaks of a key that this config lacks.
std::optional<std::string> advice_from(const ForeignKey& entry, std::string_view unknown,
                                       const KeyList& known) {
  if (entry.key.empty()) return std::string{entry.note};
  const auto key = key_for(entry.key, unknown, known);
  const auto second = entry.second_key.empty() ? key : key_for(entry.second_key, unknown, known);
  if (!key || !second) return std::nullopt;
  if (entry.note.empty()) return did_you_mean({*key});
  return did_you_mean({*key}) + " " + fmt::format(fmt::runtime(entry.note), *key, *second);
}

/// The entries that have a name for which `matches` holds. Only the longest such name counts, so that
/// "data.dtype" wins over "dtype".
template <class Matches>
std::vector<const ForeignKey*> foreign_entries(const Matches& matches) {
  std::vector<const ForeignKey*> entries;
  std::size_t longest = 0;
  for (const ForeignKey& entry : foreign_keys()) {
    for (std::string_view rest = entry.names; !rest.empty();) {
      const std::string_view name = rest.substr(0, rest.find(' '));
      rest.remove_prefix(std::min(name.size() + 1, rest.size()));
      if (name.size() < longest || !matches(name)) continue;
      if (name.size() > longest) entries.clear();
      longest = name.size();
      entries.push_back(&entry);
    }
  }
  return entries;
}

std::optional<std::string> first_advice(const std::vector<const ForeignKey*>& entries,
                                        std::string_view unknown, const KeyList& known) {
  for (const ForeignKey* entry : entries) {
    if (auto advice = advice_from(*entry, unknown, known)) return advice;
  }
  return std::nullopt;
}

/// The key whose name is spelt most nearly like that of `unknown`. A right name is often put in a wrong
/// section, so the section only breaks a tie.
std::optional<std::string> nearest_spelling(std::string_view unknown, const KeyList& known) {
  const std::string_view typed = key_name(unknown);
  std::optional<std::string> best;
  std::pair<std::size_t, std::size_t> fewest{SIZE_MAX, SIZE_MAX};
  for (const std::string& key : known) {
    const bool joined = typed == fmt::format("{}_{}", key_section(key), key_name(key));  // As in lora_alpha.
    if (!joined && !is_near_spelling(typed, key_name(key))) continue;
    const std::pair<std::size_t, std::size_t> typos{joined ? 0 : edit_distance(typed, key_name(key)),
                                                    edit_distance(key_section(unknown), key_section(key))};
    if (typos >= fewest) continue;
    fewest = typos;
    best = key;
  }
  return best;
}

/// The keys of the same section that `unknown` is short for, as model.vocab and ppo.clip are.
KeyList longer_keys(std::string_view unknown, const KeyList& known) {
  const std::string_view typed = key_name(unknown);
  KeyList keys;
  for (const std::string& key : known) {
    if (typed.size() < 4 || key_section(key) != key_section(unknown)) continue;
    if (key_name(key).starts_with(typed) || key.ends_with(fmt::format("_{}", typed))) keys.push_back(key);
  }
  return keys;
}

std::optional<std::string> suggestion_for(const std::string& unknown, const KeyList& known) {
  if (std::ranges::count(known, unknown) != 0) return did_you_mean({unknown});
  const auto named = foreign_entries(
      [&](std::string_view name) { return unknown == name || unknown.ends_with(fmt::format(".{}", name)); });
  // The meaning of another trainer's name is known, so a key that only looks like it would be wrong.
  if (!named.empty()) return first_advice(named, unknown, known);
  const auto nearest = nearest_spelling(unknown, known);
  // A match that needs both another spelling and another section is the weaker guess.
  if (nearest && (key_section(*nearest) == key_section(unknown) || key_name(*nearest) == key_name(unknown)))
    return did_you_mean({*nearest});
  if (const KeyList keys = longer_keys(unknown, known); !keys.empty()) return did_you_mean(keys);
  if (nearest) return did_you_mean({*nearest});
  const auto misspelt = foreign_entries(
      [&](std::string_view name) { return name.size() >= 8 && edit_distance(key_name(unknown), name) == 1; });
  return first_advice(misspelt, unknown, known);
}

std::string list_of_choices(std::string_view section, const KeyList& known) {
  std::set<std::string_view> names;
  std::set<std::string_view> sections;
  for (const std::string& key : known) {
    sections.insert(key_section(key));
    if (key_section(key) == section) names.insert(key_name(key));
  }
  if (names.empty()) return fmt::format("the sections are [{}]", fmt::join(sections, "], ["));
  return fmt::format("the keys of [{}] are {}", section, fmt::join(names, ", "));
}

}  // namespace

std::string advice_on_key(std::string_view unknown, const std::vector<std::string>& known) {
  const std::string key = normalized_key(unknown);
  return suggestion_for(key, known).value_or(list_of_choices(key_section(key), known));
}

}  // namespace troupe::train
