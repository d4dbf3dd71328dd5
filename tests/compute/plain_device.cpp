#include "compute/plain_device.hpp"

#include "compute/twins.hpp"

#include <cstring>
#include <new>

#include "all_twins.hpp"

namespace troupe::testing {
namespace {

class PlainDevice final : public Device {
 public:
  PlainDevice() {
    Twins twins{*this};
    add_all_twins(twins);
  }

  [[nodiscard]] std::string name() const override { return "plain loops"; }

  Buffer allocate(std::size_t bytes, Memory /*memory*/) override {
    static constexpr std::align_val_t boundary{alignment};
    void* data = operator new(bytes, boundary);
    std::memset(data, 0xFF, bytes);  // NaN, so that reading what was never written shows.
    return {data, bytes, [](void* memory) { operator delete(memory, boundary); }};
  }

  Event make_event() override { return Event{}; }
  void record(Stream /*stream*/, Event /*event*/) override {}
  void wait(Stream /*stream*/, Event /*event*/) override {}
  void synchronize(Event /*event*/, std::chrono::milliseconds /*timeout*/) override {}

 protected:
  void copy_bytes(Stream /*stream*/, const void* from, void* to, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
};

}  // namespace

std::unique_ptr<compute::Device> make_plain_device() { return std::make_unique<PlainDevice>(); }

}  // namespace troupe::testing
