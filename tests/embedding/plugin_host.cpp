// plugin-host PLUGIN ARGUMENT: loads the plugin, runs it and unloads it.

#include <dlfcn.h>

#include <cstdio>

int main(int argc, char** argv) {
  void* plugin = argc == 3 ? dlopen(argv[1], RTLD_NOW) : nullptr;
  if (plugin == nullptr) {
    std::fprintf(stderr, "cannot load the plugin: %s\n", dlerror());
    return 1;
  }
  reinterpret_cast<void (*)(const char*)>(dlsym(plugin, "run_plugin"))(argv[2]);
  return dlclose(plugin);
}
