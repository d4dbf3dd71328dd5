#include "hosting/timeline.hpp"

#include <fmt/core.h>

#include <utility>

namespace troupe::detail {
namespace {

std::string json_text(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\' || static_cast<unsigned char>(letter) < 0x20) {
      quoted += fmt::format("\\u{:04x}", static_cast<int>(letter));
    } else {
      quoted += letter;
    }
  }
  return quoted + '"';
}

double microseconds(Duration time) { return std::chrono::duration<double, std::micro>{time}.count(); }

}  // namespace

Timeline::Timeline(const std::string& path, Time origin)
    : path_{path}, file_{std::fopen(path.c_str(), "we"), &std::fclose}, origin_{origin} {
  if (!file_) throw_errno("cannot write the timeline to " + path_);
  std::fputs("[", file_.get());
}

void Timeline::write(const std::string& event) {
  std::fputs(std::exchange(empty_, false) ? "\n" : ",\n", file_.get());
  std::fputs(event.c_str(), file_.get());
}

void Timeline::add(Address worker, const Span& span) {
  // A node is shown as a process, and each of its workers as a thread.
  const std::string track = fmt::format(R"("pid":{},"tid":{})", troupe::to_string(worker.node), span.pid);
  if (named_.insert(worker).second) {
    write(fmt::format(R"({{"ph":"M","name":"process_name",{},"args":{{"name":"node"}}}})", track));
    write(fmt::format(R"({{"ph":"M","name":"thread_name",{},"args":{{"name":"worker"}}}})", track));
  }
  write(fmt::format(R"({{"ph":"X","name":{},{},"ts":{:.3f},"dur":{:.3f}}})", json_text(span.name), track,
                    microseconds(span.start - origin_), microseconds(span.end - span.start)));
}

void Timeline::close() {
  std::fputs("\n]\n", file_.get());
  const bool failed = std::ferror(file_.get()) != 0;
  if (std::fclose(file_.release()) != 0 || failed) throw_errno("cannot write the timeline to " + path_);
}

}  // namespace troupe::detail
