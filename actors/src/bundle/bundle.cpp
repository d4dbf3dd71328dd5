#include "bundle/bundle.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "bundle/worker_program.hpp"
#include "hosting/core_access.hpp"
#include "system/crypto.hpp"

namespace troupe::detail {
namespace {

constexpr std::uint64_t largest_bundle = std::uint64_t{2} << 30U;
constexpr std::size_t max_bundle_files = 100'000;
constexpr std::size_t upload_chunk_bytes = std::size_t{1} << 20U;

/// Where the CUDA module may be: near the program, or on its run path.
std::vector<std::filesystem::path> module_folders(const std::filesystem::path& beside_program) {
  std::vector folders{beside_program, beside_program / "../lib/troupe", beside_program / "../../lib/troupe"};
  void* program = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo sizes{};
  if (dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) != 0) return folders;
  std::vector<Dl_serinfo> room((sizes.dls_size / sizeof sizes) + 1, sizes);
  if (dlinfo(program, RTLD_DI_SERINFO, room.data()) != 0) return folders;
  const Dl_serpath* entries = room.front().dls_serpath;
  for (unsigned i = 0; i < sizes.dls_cnt; ++i) folders.emplace_back(entries[i].dls_name);
  return folders;
}

class BundleMaker {
 public:
  void add(const std::filesystem::path& source, const std::filesystem::path& place) {
    const std::uint64_t size = std::filesystem::file_size(source);
    bytes_ += size;
    if (bytes_ > largest_bundle || bundle.files.size() >= max_bundle_files) {
      throw LimitExceeded{
          fmt::format("the program and its working folder are past the limit of 2 GiB or {} files, at {}",
                      max_bundle_files, source.string())};
    }
    const bool runs = (std::filesystem::status(source).permissions() & std::filesystem::perms::owner_exec) !=
                      std::filesystem::perms::none;
    const std::string hash = file_sha256_hex(source);
    bundle.files.push_back({place, hash, size, runs});
    sources[hash] = source;
  }

  void add_program(const WorkerProgram& program) {
    add(program.held_path(), "bin" / program.path.filename());
    for (const auto& [path, file] : program.libraries.all())
      add(path_for_others(file), "lib" / path.filename());
    for (const std::filesystem::path& folder : module_folders(program.path.parent_path())) {
      const std::filesystem::path module = folder / "libtroupe_cuda_module.so";
      if (!std::filesystem::exists(module)) continue;
      add(module, "bin" / module.filename());
      return;
    }
  }

  void add_working_folder(const std::filesystem::path& folder) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator{folder}) {
      if (entry.is_regular_file()) add(entry.path(), "work" / entry.path().lexically_relative(folder));
    }
    const std::filesystem::path within = std::filesystem::relative(std::filesystem::current_path(), folder);
    bundle.start_in = *within.begin() == ".." ? "work" : "work" / within;
  }

  Bundle bundle;
  std::map<std::string, std::string> sources;  ///< By hash.

 private:
  std::uint64_t bytes_ = 0;
};

}  // namespace

Bundle upload_bundle(Core& core, const WorkerProgram& program) {
  BundleMaker maker;
  try {
    maker.add_program(program);
    const char* folder = std::getenv(working_folder_variable);
    if (folder != nullptr && *folder != '\0') maker.add_working_folder(folder);
  } catch (const std::filesystem::filesystem_error& error) {
    throw IoError{fmt::format("cannot bundle {}: {}", error.path1().string(), error.code().message())};
  }

  const auto bundle_store = bundle_store_at(head_node);
  for (const BundleFile& missing : ask(core, bundle_store, OfferFiles{.files = maker.bundle.files})) {
    const Mapping content = missing.size == 0
                                ? Mapping{}
                                : Mapping{open_file(maker.sources.at(missing.hash), Access::ReadOnly),
                                          missing.size, Access::ReadOnly};
    std::uint64_t offset = 0;
    do {
      const std::string_view chunk =
          std::string_view{content.data(), content.size()}.substr(offset, upload_chunk_bytes);
      ask(core, bundle_store, PutFile{.file = missing, .offset = offset, .bytes = chunk});
      offset += chunk.size();
    } while (offset < missing.size);
  }
  return std::move(maker.bundle);
}

}  // namespace troupe::detail
