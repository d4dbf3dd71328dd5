#pragma once

#include <troupe/datasets/batch.hpp>
#include <troupe/datasets/position.hpp>

#include <cstddef>
#include <iterator>
#include <memory>

namespace troupe::datasets {

namespace detail {
class Rebatcher;
}

/// One pass over a dataset, or over a consumer's share of one. Destroying it stops the work. For one thread
/// at a time.
///
/// ROWS-1 (exactly once): each row is handed out once, whatever is lost and rebuilt on the way.
class [[nodiscard]] BatchReader {
 public:
  explicit BatchReader(std::unique_ptr<detail::Rebatcher> state);
  BatchReader(BatchReader&& other) noexcept;
  BatchReader& operator=(BatchReader&& other) noexcept;
  ~BatchReader();

  /// Waits for the next batch, which is never empty; null after the last. It may have wider columns than
  /// the one before.
  Batch next();

  /// The rows handed out so far, with those that the split was resumed past.
  [[nodiscard]] Position position() const;

  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(BatchReader& reader) : reader_{&reader}, batch_{reader.next()} {}
    const Batch& operator*() const { return batch_; }
    Iterator& operator++() {
      batch_ = reader_->next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    BatchReader* reader_;
    Batch batch_;
  };
  Iterator begin() { return Iterator{*this}; }
  std::default_sentinel_t end() { return {}; }

 private:
  std::unique_ptr<detail::Rebatcher> state_;
};

}  // namespace troupe::datasets
