#include "execution/tasks.hpp"
#include "rebatcher.hpp"
#include "types.hpp"

#include <fmt/core.h>

namespace troupe::datasets {

namespace detail {

void check_batch_options(const BatchOptions& options) {
  if (options.batch_size.value_or(1) < 1) {
    throw InvalidArgument{fmt::format("batch_size is {}; it must be at least 1", *options.batch_size)};
  }
  if (options.prefetch < 0 || options.prefetch > 1024) {
    throw InvalidArgument{fmt::format("prefetch is {}; it must be from 0 to 1024", options.prefetch)};
  }
}

Rebatcher::Rebatcher(Context context, const BatchOptions& options, Position start,
                     std::unique_ptr<SegmentSource> source)
    : context_{std::move(context)},
      options_{options},
      position_{std::move(start)},
      source_{std::move(source)} {
  load_kernels();
}

bool Rebatcher::load_next() {
  current_ = nullptr;
  while (!exhausted_ && std::ssize(ahead_) <= options_.prefetch) {
    std::optional<Segment> segment = source_->next();
    exhausted_ = !segment;
    if (!segment || segment->ref.rows() == 0) continue;
    if (!ahead_.empty() && segment->remote) {
      troupe::detail::expect_no_reader(
          context_.call<fetch_task>(light_task_on(context_.node()), segment->ref.output).object());
    }
    ahead_.push_back(std::move(*segment));
  }
  if (ahead_.empty()) return false;
  const Segment& segment = ahead_.front();
  try {
    current_ = segment.ref.load();
  } catch (const ObjectLost&) {
    current_ = load_all(source_->rebuild(segment));
  }
  current_first_row_ = segment.first_row;
  current_joins_next_ = segment.joins_next;
  used_ = 0;
  ahead_.pop_front();
  return true;
}

Batch Rebatcher::next() {
  std::vector<Batch> parts;
  Position taken{position_.epoch()};  // Nothing counts as consumed if this throws.
  for (std::int64_t wanted = options_.batch_size.value_or(1); wanted > 0;) {
    if ((!current_ || used_ == current_->num_rows()) && !load_next()) break;
    const std::int64_t left = current_->num_rows() - used_;
    const std::int64_t rows = options_.batch_size ? std::min(wanted, left) : left;
    parts.push_back(current_->Slice(used_, rows));
    taken.add(current_first_row_ + used_, current_first_row_ + used_ + rows);
    used_ += rows;
    if (options_.batch_size || !current_joins_next_) wanted -= rows;
  }
  position_.merge(taken);
  if (!parts.empty()) return concatenate(std::move(parts));
  source_.reset();
  return nullptr;
}

}  // namespace detail

BatchReader::BatchReader(std::unique_ptr<detail::Rebatcher> state) : state_{std::move(state)} {}
BatchReader::BatchReader(BatchReader&& other) noexcept = default;
BatchReader& BatchReader::operator=(BatchReader&& other) noexcept = default;
BatchReader::~BatchReader() = default;

Batch BatchReader::next() { return state_->next(); }

Position BatchReader::position() const { return state_->position(); }

}  // namespace troupe::datasets
