#pragma once

#include <string>
#include <vector>

namespace troupe::gpu {

/// A library opened at run time. It stays loaded until the process ends, because NVIDIA's libraries
/// start threads and register exit handlers.
class SharedLibrary {
 public:
  /// Opens the first candidate that loads. Each is a path, or a name for the system's loader to find.
  /// Throws NotFound, with the loader's reason, if none does.
  explicit SharedLibrary(const std::vector<std::string>& candidates);

  /// Throws NotFound if the library has no such function.
  template <class Function>
  [[nodiscard]] Function* function(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] void* native_handle() const { return handle_; }

 private:
  [[nodiscard]] void* address_of(const char* name) const;

  void* handle_ = nullptr;
  std::string path_;
};

}  // namespace troupe::gpu
