#include "monitoring/surveys.hpp"

namespace troupe::detail {

void Surveys::on(Address from, Reply message) {
  const auto found = surveys_.find(message.ticket);
  if (found == surveys_.end() || found->second.missing.erase(from) == 0) return;
  found->second.replies[from] = std::move(message);
  if (found->second.missing.empty()) finish_due();
}

void Surveys::on_gone(Address address) {
  for (auto& [ticket, survey] : surveys_) survey.missing.erase(address);
  finish_due();
}

void Surveys::on_time() { finish_due(); }

void Surveys::finish_due() {
  std::vector<Survey> due;  // Their callbacks may start new rounds.
  for (auto next = surveys_.begin(); next != surveys_.end();) {
    const auto survey = next++;
    if (survey->second.missing.empty() || clock_.reached(survey->second.deadline))
      due.push_back(std::move(surveys_.extract(survey).mapped()));
  }
  for (const Survey& survey : due) survey.done(survey.replies);
}

}  // namespace troupe::detail
