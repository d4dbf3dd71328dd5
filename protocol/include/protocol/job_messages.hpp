#pragma once

// Starting and ending a job, its output, and the transfer of its files.

#include <troupe/runtime/cluster_info.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "protocol/node_messages.hpp"

namespace troupe::detail {

// Jobs.

struct BundleFile {
  std::string path;  ///< Within the bundle.
  std::string hash;
  std::uint64_t size = 0;
  bool runs = false;
};
struct Bundle {
  std::vector<BundleFile> files;  ///< The executable is first. None on an embedded cluster.
  std::string start_in;           ///< Within the bundle, if it has a working folder.
};
/// How to start a job's executable again.
struct Program {
  std::string path;  ///< Valid on the driver's machine.
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
  std::string folder;
  std::vector<std::string> prefix;
  Bundle bundle;
};
struct StartJob {
  using Response = Nothing;
  Ticket ticket{};
  Program program;
  JobSettings settings;
};
/// Answered when the job's workers have ended and their output has been sent.
struct EndJob {
  using Response = Nothing;
  Ticket ticket{};
};
struct JobStarted {
  JobId job;
  Program program;
  JobSettings settings;
};
struct JobEnded {
  JobId job;
  bool has_detached_actors = false;
};
struct JobCleared {
  JobId job;
};
struct Log {
  std::vector<LogRecord> records;
  Address worker;  ///< If this is a worker's output, which is read only as fast as LogPrinted comes back.

  static Log warning(std::string text) {
    return {.records = {{.source = "troupe", .text = std::move(text)}}};
  }
};
/// From the head to node 1: a line for the cluster's own log, about something that outlives programs.
struct ClusterLog {
  std::string text;
};
struct LogPrinted {
  Address worker;
};
struct Span {
  std::string name;
  int pid = 0;
  Time start;
  Time end;
};

// Bundles: between drivers, nodes and bundle stores.

struct OfferFiles {
  using Response = std::vector<BundleFile>;  ///< Those that the bundle store lacks.
  Ticket ticket{};
  std::vector<BundleFile> files;
};
struct PutFile {
  using Response = Nothing;
  Ticket ticket{};
  BundleFile file;
  std::uint64_t offset = 0;
  std::string_view bytes;
};
struct ReadFile {
  BundleFile file;
  std::uint64_t offset = 0;
};
struct FileChunk {
  BundleFile file;
  std::uint64_t offset = 0;
  std::string_view bytes;
  std::optional<Failure> failure;
};
struct PrepareBundle {
  JobId job;
};
struct BundleReady {
  JobId job;
  std::string folder;
  std::optional<Failure> failure;
};

}  // namespace troupe::detail
