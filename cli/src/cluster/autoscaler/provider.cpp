#include "cluster/autoscaler/provider.hpp"

#include "cluster/text.hpp"

#include <algorithm>

namespace troupe::cli {

std::vector<ListedMachine> machines_in(std::string_view output) {
  std::vector<ListedMachine> machines;
  for (std::string_view line : split(output, '\n')) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    const std::size_t end = std::min(line.find_first_of(" \t"), line.size());
    machines.push_back(
        {std::string{line.substr(0, end)}, false, std::string{line.substr(std::min(end + 1, line.size()))}});
  }
  return machines;
}

}  // namespace troupe::cli
