#include "job_variables.hpp"

#include <troupe/runtime/error.hpp>

namespace troupe::cli {
namespace {

constexpr std::size_t longest_variable = std::size_t{128} << 10U;  // The kernel passes none that is longer.
constexpr std::size_t deepest_reference = 100;

class VariableExpander {
 public:
  VariableExpander(const Environment& given, const Environment& inherited)
      : given_{given}, inherited_{inherited} {}

  ExpandedVariables run() {
    for (const auto& [name, value] : given_) expand(name);
    return std::move(result_);
  }

 private:
  // NOLINTBEGIN(*-no-recursion): its depth is bounded.
  const std::string& expand(const std::string& name) {
    if (const auto done = result_.values.find(name); done != result_.values.end()) return done->second;
    if (!under_way_.insert(name).second)
      throw InvalidArgument{"the job's variable " + name + " depends on itself through another"};
    if (under_way_.size() > deepest_reference)
      throw LimitExceeded{"the job's variables refer to each other more than 100 deep"};
    std::string value = given_.at(name);
    for (std::size_t start = 0; (start = value.find("${", start)) != std::string::npos;) {
      const std::size_t end = value.find('}', start);
      if (end == std::string::npos) break;
      const std::string replacement = look_up(value.substr(start + 2, end - start - 2), name);
      value.replace(start, end + 1 - start, replacement);
      start += replacement.size();
      if (value.size() > longest_variable)
        throw LimitExceeded{"the job's variable " + name + " grows past 128 KiB"};
    }
    under_way_.erase(name);
    return result_.values[name] = std::move(value);
  }

  std::string look_up(const std::string& name, const std::string& within) {
    if (name != within && given_.contains(name)) return expand(name);
    if (const auto found = inherited_.find(name); found != inherited_.end()) return found->second;
    result_.unknown.insert(name);
    return "";
  }
  // NOLINTEND(*-no-recursion)

  const Environment& given_;
  const Environment& inherited_;
  std::set<std::string> under_way_;
  ExpandedVariables result_;
};

}  // namespace

ExpandedVariables expand_variables(const Environment& given, const Environment& inherited) {
  return VariableExpander{given, inherited}.run();
}

}  // namespace troupe::cli
