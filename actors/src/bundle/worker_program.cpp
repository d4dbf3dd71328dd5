#include "bundle/worker_program.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "hosting/code_table.hpp"
#include "protocol/status_page.hpp"

namespace troupe::detail {
namespace {

constexpr int description_descriptor = 3;
constexpr std::string_view description_mark = "Troupe worker\n";
constexpr int describing_timeout_ms = 30'000;
constexpr std::size_t longest_error_text = 1000;

/// `serve_if_worker` clears the role, so one that is still set means that this process should have become a
/// worker.
void refuse_to_start_a_chain() {
  if (std::getenv(role_variable) == nullptr) return;
  throw InvalidArgument{
      "Troupe started this process as a worker, but it went on to start a cluster of its own: call "
      "troupe::serve_if_worker(code, argc, argv) first"};
}

std::string text_written_to(const Fd& memory) {
  lseek(memory.get(), 0, SEEK_SET);
  return read_all(memory, "cannot read what the worker executable wrote");
}

}  // namespace

std::shared_ptr<const WorkerProgram> WorkerProgram::own(const Registry& code) {
  if (!code.table().arguments) {
    throw InvalidArgument{
        "call troupe::serve_if_worker(code, argc, argv) before starting Troupe: workers are this "
        "program started again, and that call is where they become workers. A host that cannot do so sets "
        "`worker_executable` or `worker_threads`"};
  }
  refuse_to_start_a_chain();
  return std::make_shared<WorkerProgram>(
      WorkerProgram{program_path(), open_file("/proc/self/exe", Access::ReadOnly), *code.table().arguments,
                    HeldLibraries::of_this_process()});
}

std::shared_ptr<const WorkerProgram> WorkerProgram::separate(const std::string& executable) {
  refuse_to_start_a_chain();
  auto program = std::make_shared<WorkerProgram>();
  std::error_code no_folder;
  program->path = std::filesystem::absolute(executable, no_folder);
  const std::string action = "cannot open `worker_executable`, " + executable;
  program->file = Fd::checked(open(executable.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), action);
  program->arguments = {program->path};

  const Fd nothing = open_file("/dev/null", Access::ReadWrite);
  const Fd errors = shared_memory("troupe-complaints", 0);
  const Fd answer = shared_memory("troupe-description", 0);
  Spawn spawn{.executable = program->held_path(),
              .arguments = program->arguments,
              .environment = current_environment(),
              .descriptors = {{STDIN_FILENO, nothing.get()},
                              {STDOUT_FILENO, nothing.get()},
                              {STDERR_FILENO, errors.get()},
                              {description_descriptor, answer.get()}}};
  spawn.set_variable(role_variable, describing_role);
  Child child{spawn};
  const std::string ending = child.await_exit(describing_timeout_ms) ? child.finish() : "ran for 30 s";
  const std::string description = text_written_to(answer);
  if (!description.starts_with(description_mark)) {
    const std::string said = text_written_to(errors).substr(0, longest_error_text);
    throw InvalidArgument{"`worker_executable`, " + executable + ", " + ending +
                          " without calling troupe::serve_if_worker" +
                          (said.empty() ? "" : ". It said: " + said)};
  }
  program->libraries = HeldLibraries{std::string_view{description}.substr(description_mark.size())};
  return program;
}

void describe_this_program() {
  write_all(Fd{description_descriptor},
            std::string{description_mark} + HeldLibraries::of_this_process().lasting_description(),
            "cannot describe the worker executable");
  _exit(0);
}

}  // namespace troupe::detail
