// A CUDA module as the last release built it: with this version number, and no `troupe_cuda_device_revision`.
// Its functions are null, so a program that goes on to use it crashes.

namespace {

struct EarlierEntry {
  const char* troupe_version;
  void (*describe)();
  void (*open)();
};

}  // namespace

extern "C" const void* troupe_cuda_module() {
  static constexpr EarlierEntry entry{TROUPE_VERSION, nullptr, nullptr};
  return &entry;
}
