#include "cluster/monitoring/stack_reader.hpp"

#include "cluster/monitoring/symbols.hpp"
#include "cluster/monitoring/thread_snapshot.hpp"
#include "cluster/processes.hpp"
#include "options.hpp"
#include "protocol/wire.hpp"
#include "system/kernel_files.hpp"
#include "system/posix.hpp"

#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/auxv.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <memory>

namespace troupe::cli {
namespace {

constexpr std::size_t max_stack_frames = 100;
constexpr std::size_t max_titles_named = 3;
constexpr std::chrono::seconds unwinding_timeout{10};

/// Unwinds snapshots with libdw, which takes each for a thread of the process.
class Unwinder {
 public:
  explicit Unwinder(int pid) : executable_{fmt::format("/proc/{}/exe", pid)} {
    // The standard search for debug information would also ask servers on the network.
    static constexpr Dwfl_Callbacks files{.find_elf = find_file,
                                          .find_debuginfo = dwfl_build_id_find_debuginfo};
    static constexpr Dwfl_Thread_Callbacks threads{.next_thread = no_next_thread,
                                                   .get_thread = get_thread,
                                                   .memory_read = read_stack,
                                                   .set_initial_registers = set_registers};
    session_.reset(dwfl_begin(&files));
    const bool is_mapped = dwfl_linux_proc_report(session_.get(), pid) == 0 &&
                           dwfl_report_end(session_.get(), nullptr, nullptr) == 0 &&
                           dwfl_getmodules(session_.get(), introduce, this, 0) == 0;
    if (!is_mapped || !dwfl_attach_state(session_.get(), nullptr, pid, &threads, this))
      throw IoError{"cannot read which files it has mapped"};
  }

  std::vector<std::string> frames_of(const ThreadSnapshot& snapshot) {
    snapshot_ = &snapshot;
    addresses_.clear();
    dwfl_getthread_frames(session_.get(), 1, note_frame, this);  // A fiber's stack ends in an error.
    std::vector<std::string> frames;
    for (const Dwarf_Addr address : addresses_) {
      const auto [known, is_new] = names_.try_emplace(address);
      if (is_new) known->second = frames_at(session_.get(), address);
      frames.insert(frames.end(), known->second.begin(), known->second.end());
    }
    return frames;
  }

 private:
  static Unwinder& self(void* data) { return *static_cast<Unwinder*>(data); }

  static int introduce(Dwfl_Module* /*module*/, void** data, const char* /*name*/, Dwarf_Addr /*base*/,
                       void* unwinder) {
    *data = unwinder;
    return DWARF_CB_OK;
  }

  /// A program may have been replaced or removed since it started, but /proc still opens it.
  static int find_file(Dwfl_Module* module, void** data, const char* name, Dwarf_Addr base, char** path,
                       Elf** elf) {
    std::error_code gone;
    if (std::string_view{name}.starts_with("[vdso")) {  // Only an ancestor may read the process's own.
      Dwarf_Addr end = 0;
      dwfl_module_info(module, nullptr, nullptr, &end, nullptr, nullptr, nullptr, nullptr);
      std::string& image = self(*data).vdso_;
      // NOLINTNEXTLINE(*-reinterpret-cast, *-int-to-ptr): the kernel gives its address as a number.
      image.assign(reinterpret_cast<const char*>(getauxval(AT_SYSINFO_EHDR)), end - base);
      *elf = elf_memory(image.data(), image.size());
      return -1;
    }
    const std::filesystem::path& executable = self(*data).executable_;
    if (read_symlink(executable, gone) != name)
      return dwfl_linux_proc_find_elf(module, data, name, base, path, elf);
    *path = strdup(name);
    return open(executable.c_str(), O_RDONLY | O_CLOEXEC);
  }

  static pid_t no_next_thread(Dwfl* /*session*/, void* /*unwinder*/, void** /*thread*/) { return 0; }

  static bool get_thread(Dwfl* /*session*/, pid_t /*id*/, void* unwinder, void** thread) {
    *thread = unwinder;
    return true;
  }

  static bool set_registers(Dwfl_Thread* thread, void* unwinder) {
    return std::ranges::all_of(self(unwinder).snapshot_->registers, [&](const auto& entry) {
      return dwfl_thread_state_registers(thread, entry.first, 1, &entry.second);
    });
  }

  static bool read_stack(Dwfl* /*session*/, Dwarf_Addr address, Dwarf_Word* word, void* unwinder) {
    const ThreadSnapshot& snapshot = *self(unwinder).snapshot_;
    const std::uint64_t offset = address - snapshot.stack_start;
    if (offset > snapshot.stack.size() || snapshot.stack.size() - offset < sizeof *word) return false;
    std::memcpy(word, snapshot.stack.data() + offset, sizeof *word);
    return true;
  }

  static int note_frame(Dwfl_Frame* frame, void* unwinder) {
    std::vector<Dwarf_Addr>& addresses = self(unwinder).addresses_;
    Dwarf_Addr address = 0;
    bool was_interrupted = false;
    if (!dwfl_frame_pc(frame, &address, &was_interrupted)) return DWARF_CB_ABORT;
    addresses.push_back(was_interrupted ? address : address - 1);  // A return address is past its call.
    return addresses.size() < max_stack_frames ? DWARF_CB_OK : DWARF_CB_ABORT;
  }

  std::filesystem::path executable_;
  std::string vdso_;
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_{nullptr, dwfl_end};
  const ThreadSnapshot* snapshot_ = nullptr;
  std::vector<Dwarf_Addr> addresses_;
  std::map<Dwarf_Addr, std::vector<std::string>> names_;
};

ThreadSnapshot snapshot_of(const detail::FiberSnapshot& fiber) {
  return {fiber.title + ", waiting",
          {{frame_pointer_register, fiber.frame_pointer},
           {stack_pointer_register, fiber.stack_pointer},
           {program_counter_register, fiber.program_counter - 1}},  // Within the call, for its line.
          fiber.stack_pointer,
          fiber.stack};
}

/// What lies below the start of a call is the same for every call.
void cut_below_call(std::vector<std::string>& frames) {
  auto start = std::ranges::find_if(frames, [](const std::string& frame) {
    return frame.find("troupe::detail::call_callee") != std::string::npos ||
           frame.find("troupe::detail::run_callee") != std::string::npos;
  });
  if (start != frames.end() && (start == frames.begin() || start->find(" at ") == std::string::npos)) ++start;
  frames.erase(start, frames.end());
}

std::vector<Stack> unwind_all(int pid, const std::vector<ThreadSnapshot>& snapshots) {
  Unwinder unwinder{pid};
  std::vector<Stack> stacks;
  std::vector<std::size_t> counts;
  for (const ThreadSnapshot& snapshot : snapshots) {
    std::vector<std::string> frames = unwinder.frames_of(snapshot);
    cut_below_call(frames);
    const auto same = std::ranges::find(stacks, frames, &Stack::frames);
    if (same == stacks.end()) {
      stacks.push_back({snapshot.title, std::move(frames)});
      counts.push_back(1);
    } else if (++counts[same - stacks.begin()] <= max_titles_named) {
      same->title += "; " + snapshot.title;
    }
  }
  for (std::size_t i = 0; i < stacks.size(); ++i) {
    if (counts[i] > max_titles_named)
      stacks[i].title += fmt::format("; and {} more", counts[i] - max_titles_named);
  }
  return stacks;
}

/// libdw maps and parses the files of any program, and a crash in that must not end the node.
std::vector<Stack> unwind_apart(int pid, const std::vector<ThreadSnapshot>& snapshots) {
  const detail::Fd input = detail::shared_memory("troupe-snapshots", 0);
  detail::write_all(input, detail::wire::encode(snapshots), "cannot keep the stacks");
  return detail::wire::decode<std::vector<Stack>>(output_of(
      {.arguments = {"/proc/self/exe", "unwind", std::to_string(pid), detail::path_for_others(input)}},
      unwinding_timeout));
}

}  // namespace

int run_unwind(Arguments arguments) {
  if (arguments.size() != 3) throw InvalidArgument{"`unwind` is only for a node to run"};
  const auto pid = static_cast<int>(parse_count("the pid", arguments[1]));
  const auto snapshots = detail::wire::decode<std::vector<ThreadSnapshot>>(read_file(arguments[2]));
  const std::string stacks = detail::wire::encode(unwind_all(pid, snapshots));
  return std::fwrite(stacks.data(), 1, stacks.size(), stdout) == stacks.size() ? 0 : 1;
}

ProcessStacks read_process_stacks(int pid, std::span<const detail::FiberSnapshot> fibers) {
  const std::string command = detail::read_kernel_file(fmt::format("/proc/{}/cmdline", pid));
  ProcessStacks process{pid, std::filesystem::path{command.substr(0, command.find('\0'))}.filename()};
  try {
    ThreadSnapshots found = snapshot_threads(pid);
    process.problem = std::move(found.problem);
    std::ranges::transform(fibers, std::back_inserter(found.threads), snapshot_of);
    if (!found.threads.empty()) process.stacks = unwind_apart(pid, found.threads);
  } catch (const std::exception& error) {
    process.problem = error.what();
  }
  return process;
}

}  // namespace troupe::cli
