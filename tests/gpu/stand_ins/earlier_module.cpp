// A CUDA module as release 0.1.0 built it, with no `troupe_cuda_device_revision`.
// Its functions are null, so a program that goes on to use it crashes.

namespace {

struct EarlierEntry {
  const char* interface_version;
  void (*describe)();
  void (*open)();
};

}  // namespace

extern "C" const void* troupe_cuda_module() {
  static constexpr EarlierEntry entry{"0.1.0", nullptr, nullptr};
  return &entry;
}
