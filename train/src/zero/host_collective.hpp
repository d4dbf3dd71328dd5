#pragma once

#include <troupe/compute/collective.hpp>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::train {

/// Passes small values in host memory among the ranks, whatever their device. Every rank makes the same
/// calls, and each call waits for all of them.
class HostCollective {
 public:
  /// Both must outlive this.
  HostCollective(compute::Device& device, compute::Collective& collective);

  /// Every rank's text, in rank order.
  [[nodiscard]] std::vector<std::string> gather(std::string_view text);
  /// The same for any number of plain values.
  template <class Item>
  [[nodiscard]] std::vector<std::vector<Item>> gather_all(std::span<const Item> own) {
    std::vector<std::vector<Item>> all;
    for (const std::string& bytes : gather({reinterpret_cast<const char*>(own.data()), own.size_bytes()})) {
      std::ranges::copy(bytes, reinterpret_cast<char*>(all.emplace_back(bytes.size() / sizeof(Item)).data()));
    }
    return all;
  }
  /// Whether any rank says so.
  [[nodiscard]] bool any(bool own);
  void barrier() { static_cast<void>(any(false)); }

 private:
  /// All ranks pass equally many words. The result is valid until the next call.
  std::span<const std::int32_t> gather_words(std::span<const std::int32_t> own);

  compute::Device& device_;
  compute::Collective& collective_;
  compute::Event gathered_;
  compute::Buffer on_device_;
  compute::Buffer on_host_;
};

}  // namespace troupe::train
