// Map-reduce: prints the five commonest words of the files named on the command line.

#include <troupe/troupe.hpp>

#include <algorithm>
#include <cctype>
#include <deque>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <vector>

namespace {

using Counts = std::map<std::string, long>;

Counts count_words(const std::string& path) {
  std::ifstream file{path};
  if (!file) throw troupe::NotFound{"cannot read " + path};
  Counts counts;
  for (std::string word; file >> word;) {
    std::erase_if(word, [](unsigned char letter) { return std::ispunct(letter) != 0; });
    std::ranges::transform(word, word.begin(), [](unsigned char letter) { return std::tolower(letter); });
    if (!word.empty()) ++counts[word];
  }
  return counts;
}

Counts merge(Counts into, const Counts& from) {
  for (const auto& [word, count] : from) into[word] += count;
  return into;
}

}  // namespace

int main(int argc, char** argv) {
  troupe::Registry code;
  code.add<count_words>("count_words").add<merge>("merge");
  troupe::serve_if_worker(code, argc, argv);
  if (argc < 2) {
    std::cerr << "Usage: word_count FILE...\n";
    return 2;
  }

  try {
    const troupe::Runtime runtime = troupe::start(code);
    std::deque<troupe::Future<Counts>> parts;
    for (int i = 1; i < argc; ++i)
      parts.push_back(runtime.call<count_words>(std::filesystem::absolute(argv[i])));
    // Merging in pairs makes a tree, whose levels run in parallel.
    for (; parts.size() > 1; parts.erase(parts.begin(), parts.begin() + 2))
      parts.push_back(runtime.call<merge>(parts[0], parts[1]));

    std::multimap<long, std::string, std::greater<>> ranking;
    for (const auto& [word, count] : parts.front().get()) ranking.emplace(count, word);
    for (int shown = 0; const auto& [count, word] : ranking) {
      if (shown++ < 5) std::cout << count << ' ' << word << '\n';
    }
  } catch (const troupe::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
