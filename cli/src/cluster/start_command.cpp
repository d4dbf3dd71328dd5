#include "autoscaler/config.hpp"
#include "commands.hpp"
#include "daemon.hpp"
#include "head_client.hpp"
#include "head_service.hpp"
#include "options.hpp"
#include "processes.hpp"
#include "text.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace troupe::cli {
namespace {

constexpr int default_cluster_port = 7420;
constexpr int default_http_port = 8265;
constexpr int longest_stop_grace_s = 600;
constexpr int longest_head_grace_s = 7 * 24 * 3600;

struct StartFlags {
  bool head = false;
  bool block = false;
  bool no_locality = false;
  bool require_tls = false;
  std::optional<std::string> http_cert, http_key;
  std::optional<std::string> address, port, http_port, bind, advertise, token_file;
  std::optional<std::string> cpus, gpus, memory, memory_limit, store, spill_folder, gpu_store;
  std::optional<std::string> log_limit, upload_limit, stop_grace, head_grace;
  std::optional<std::string> backfill, keep_jobs, keep_job_folders, autoscale, drain_for;
  std::vector<std::string> resources, labels;
};

NodeOptions node_options_from(const StartFlags& flags) {
  NodeOptions node;
  if (flags.cpus) node.cpus = parse_amount("--cpus", *flags.cpus);
  if (flags.gpus) {
    const std::vector<std::string_view> uuids =
        split(*flags.gpus == "none" || *flags.gpus == "0" ? std::string_view{} : *flags.gpus, ',');
    for (const std::string_view uuid : uuids) {
      if (uuid.starts_with("GPU-")) continue;
      throw InvalidArgument{fmt::format(
          "--gpus has '{}'; it takes UUIDs such as GPU-1b2c, as `troupe doctor` lists them, or none", uuid)};
    }
    node.gpus.emplace(uuids.begin(), uuids.end());
  }
  if (flags.memory) node.memory = parse_size("--memory", *flags.memory);
  if (flags.memory_limit) {
    node.memory_limit = parse_size("--memory-limit", *flags.memory_limit);
    if (*node.memory_limit < 1U << 20U) {
      throw InvalidArgument{
          fmt::format("--memory-limit has \"{}\"; it must be at least 1M", *flags.memory_limit)};
    }
  }
  if (flags.store) node.store_bytes = parse_size("--store", *flags.store);
  if (flags.gpu_store) node.gpu_store_bytes = parse_size("--gpu-store", *flags.gpu_store);
  if (flags.spill_folder) node.spill_folder = std::filesystem::absolute(*flags.spill_folder);
  for (const std::string& resource : flags.resources) {
    const auto [name, amount] = parse_assignment("--resource", resource);
    node.resources[name] = parse_amount("--resource", amount);
  }
  for (const std::string& label : flags.labels) {
    const auto [name, value] = parse_assignment("--label", label);
    node.labels[name] = value;
  }
  return node;
}

NetworkOptions network_options_from(const StartFlags& flags, int default_port, std::string token) {
  return {.bind = flags.bind.value_or(NetworkOptions{}.bind),
          .port = flags.port ? parse_port("--port", *flags.port) : default_port,
          .advertise = flags.advertise.value_or(""),
          .token = std::move(token),
          .require_tls = flags.require_tls};
}

std::chrono::milliseconds parse_grace(std::string_view option, const std::string& text, int longest_s) {
  const double seconds = parse_amount(fmt::format("{}, in seconds,", option), text);
  if (seconds > longest_s) throw InvalidArgument{fmt::format("{} is at most {}", option, longest_s)};
  return std::chrono::milliseconds{static_cast<std::int64_t>(seconds * 1000)};
}

JobLimits job_limits_from(const StartFlags& flags) {
  JobLimits limits;
  if (flags.log_limit) limits.log_bytes = parse_size("--log-limit", *flags.log_limit);
  if (limits.log_bytes < 1024) throw InvalidArgument{"--log-limit must be at least 1K"};
  if (flags.upload_limit) limits.upload_bytes = parse_size("--upload-limit", *flags.upload_limit);
  if (flags.stop_grace)
    limits.stop_grace = parse_grace("--stop-grace", *flags.stop_grace, longest_stop_grace_s);
  if (flags.backfill) limits.backfill = parse_grace("--backfill", *flags.backfill, longest_head_grace_s);
  if (flags.keep_jobs) limits.ended_jobs = parse_count("--keep-jobs", *flags.keep_jobs);
  if (flags.keep_job_folders)
    limits.kept_folders = parse_count("--keep-job-folders", *flags.keep_job_folders);
  return limits;
}

void declare_start_flags(Options& parser, StartFlags& flags) {
  parser.flag("--head", flags.head, "Start a head, with a node of its own")
      .optional("--address", flags.address, "Join the head at this HOST:PORT")
      .flag("--block", flags.block, "Stay in the foreground until SIGTERM or Ctrl-C")
      .optional("--bind", flags.bind, "The address to listen on: 127.0.0.1, or 0.0.0.0 for every interface")
      .optional("--advertise", flags.advertise, "The host by which other nodes reach this one")
      .optional("--port", flags.port, "The cluster port: 7420 on a head; 0, as on a node, for any")
      .optional("--token-file", flags.token_file, "The token; else TROUPE_TOKEN, else `token` in TROUPE_HOME")
      .flag("--require-tls", flags.require_tls,
            "Encrypt links on loopback too, and refuse peers without TLS; on a head, for all nodes")
      .optional("--cpus", flags.cpus, "CPUs to offer; by default all that cgroups and Slurm allow")
      .optional("--gpus", flags.gpus, "UUIDs with commas between them, or none; by default all visible")
      .optional("--memory", flags.memory, "Memory to offer, such as 64G")
      .optional("--memory-limit", flags.memory_limit,
                "The most real memory that all workers together may hold")
      .optional("--store", flags.store, "Memory for blocks; by default 30% of the memory")
      .optional("--spill-folder", flags.spill_folder, "Where blocks past that go")
      .optional("--gpu-store", flags.gpu_store, "Memory for device arrays on each GPU; by default half of it")
      .repeated("--resource", flags.resources, "NAME=AMOUNT of a custom resource")
      .repeated("--label", flags.labels, "NAME=VALUE")
      .optional("--drain-for", flags.drain_for, "On SIGTERM, first drain for up to this many seconds")
      .optional("--http-port", flags.http_port,
                "Head: the port of the dashboard and jobs API, 8265; 0 for any")
      .optional("--http-cert", flags.http_cert, "Head: serve https with this PEM certificate and its chain")
      .optional("--http-key", flags.http_key, "Head: that certificate's PEM key")
      .optional("--log-limit", flags.log_limit, "Head: the most of a job's log to keep, 64M")
      .optional("--upload-limit", flags.upload_limit, "Head: the most of unused uploads to keep, 2G")
      .optional("--stop-grace", flags.stop_grace, "Head: seconds from a job's SIGTERM to its SIGKILL, 3")
      .optional("--head-grace", flags.head_grace,
                "Head: seconds that work outlasts a dead or silent head, 300")
      .optional("--backfill", flags.backfill,
                "Head: seconds for which later jobs may pass one that waits, 10")
      .optional("--keep-jobs", flags.keep_jobs, "Head: the most ended jobs to remember; by default all")
      .optional("--keep-job-folders", flags.keep_job_folders,
                "Head: the most folders of ended jobs to keep on each machine; by default all")
      .optional("--autoscale", flags.autoscale, "Head: start and remove nodes as this TOML file says")
      .flag("--no-locality", flags.no_locality, "Head: never place tasks by where their data is");
}

void check_flags_suit_role(const StartFlags& flags) {
  if (flags.head && flags.drain_for)
    throw InvalidArgument{"--drain-for is for a node that joins; a head's cannot be drained"};
  if (flags.head) return;
  if (flags.http_port || flags.log_limit || flags.upload_limit || flags.stop_grace || flags.no_locality) {
    throw InvalidArgument{
        "--http-port, --log-limit, --upload-limit, --stop-grace and --no-locality need --head"};
  }
  if (flags.head_grace) throw InvalidArgument{"--head-grace needs --head"};
  if (flags.http_cert || flags.http_key) throw InvalidArgument{"--http-cert and --http-key need --head"};
  if (flags.backfill || flags.keep_jobs || flags.keep_job_folders || flags.autoscale)
    throw InvalidArgument{"--backfill, --keep-jobs, --keep-job-folders and --autoscale need --head"};
}

/// A mistake there would otherwise show only on a machine that is about to be removed.
void check_options_of(NodeType type) try {
  std::string verb = "start";
  std::vector<char*> words{verb.data()};
  for (std::string& option : type.start_options) words.push_back(option.data());
  StartFlags flags;
  Options parser{verb, ""};
  declare_start_flags(parser, flags);
  std::ignore = parser.parse(words);
  check_flags_suit_role(flags);
} catch (const InvalidArgument& error) {
  throw InvalidArgument{
      fmt::format("--autoscale: `node_types.{}.start_options`: {}", type.name, error.what())};
}

ServiceSettings service_settings_from(const StartFlags& flags) {
  ServiceSettings settings{.certificate = certificate_files(flags.http_cert, flags.http_key),
                           .jobs = {.limits = job_limits_from(flags)}};
  if (!flags.autoscale) return settings;
  if (flags.autoscale->empty()) throw InvalidArgument{"--autoscale needs the name of a file"};
  settings.autoscaler_file = std::filesystem::absolute(*flags.autoscale);
  settings.autoscaler_config = read_autoscaler_config(settings.autoscaler_file);
  const AutoscalerConfig config =
      parse_autoscaler_config(settings.autoscaler_config, settings.autoscaler_file);
  std::ranges::for_each(config.types, check_options_of);
  return settings;
}

/// Returns when the node has left, the time is up, or another signal comes.
void drain_before_stopping(const Member& member, const MemberOptions& options,
                           std::chrono::milliseconds time) {
  const auto deadline = std::chrono::steady_clock::now() + time;
  const std::string node = to_string(member.node());
  try {
    const HeadClient head{options.head, options.network.token,
                          std::make_shared<HeadRetryPolicy>(WhenStalled::Fail, HeadEvidence{})};
    head.call("POST", "/api/cluster/nodes/" + node + "/drain");
  } catch (const Error& error) {
    fmt::print(stderr, "Node {} stops without draining: {}\n", node, error.what());
    return;
  }
  fmt::print(stderr, "Node {} drains for up to {:g} s before it stops.\n", node,
             std::chrono::duration<double>{time}.count());
  await_stop([&] { return member.has_left() || std::chrono::steady_clock::now() > deadline; });
}

std::string head_announcement(const HeadService& head, const Home& home, const std::string& bind) {
  const std::string address = head.runtime().address();
  const bool local = bind.starts_with("127.") || bind == "localhost";
  return fmt::format(
      "The head is ready at {0} (pid {1}).\n"
      "Dashboard and jobs API: {2}\n"
      "Token: {3}\n\n"
      "{4}\n"
      "  troupe start --address {0}{5} --token-file {6}\n",
      address, getpid(), head.url(), (home.folder() / "token").string(),
      local ? "It listens on this machine only; with --bind 0.0.0.0 others can join. To add a node here:"
            : "To join another machine, copy the token's file to it and run there:",
      local ? "" : " --bind 0.0.0.0", shell_words(std::array{(home.folder() / "token").string()}));
}

void serve_head(const StartFlags& flags, const Ready& ready) {
  const Home home;
  HeadOptions options{
      .network = network_options_from(flags, default_cluster_port,
                                      home.find_token(flags.token_file).value_or(random_hex(32))),
      .node = node_options_from(flags),
      .http_port = flags.http_port ? parse_port("--http-port", *flags.http_port) : default_http_port,
      .locality = !flags.no_locality};
  if (flags.head_grace)
    options.head_grace = parse_grace("--head-grace", *flags.head_grace, longest_head_grace_s);
  const ServiceSettings settings = service_settings_from(flags);
  prepare_daemon(home);
  const HeadService head{home, options, settings};
  ready(head_announcement(head, home, options.network.bind), home.folder() / "head" / "log");
  await_stop([&] {
    if (!head.runtime().connected()) throw Disconnected{"the head's node has ended, and its cluster with it"};
    return false;
  });
}

void serve_node(const StartFlags& flags, const Ready& ready) {
  const Home home;
  MemberOptions options{.head = *flags.address,
                        .network = network_options_from(flags, 0, home.token(flags.token_file)),
                        .node = node_options_from(flags)};
  const auto drain_time = parse_grace("--drain-for", flags.drain_for.value_or("0"), longest_head_grace_s);
  prepare_daemon(home);
  const FolderLock folder_lock = home.lock_node_folder();
  options.state_folder = folder_lock.folder;
  const Member member{cluster_code(), options};
  std::string caveat;
  if (home.has_head_state()) {
    caveat = fmt::format(
        "A head was also started with this TROUPE_HOME, so commands such as `troupe status` go to that "
        "head.\n"
        "If {0} is a different head, give them `--address {0} --token-file FILE` to reach it.\n",
        options.head);
  } else {
    home.remember(options.head, options.network.token);
  }
  ready(fmt::format("Joined {} as node {} (pid {}).\n{}", options.head, to_string(member.node()), getpid(),
                    caveat),
        folder_lock.folder / "log");
  await_stop([&] { return member.has_left(); });
  if (drain_time.count() > 0 && !member.has_left()) drain_before_stopping(member, options, drain_time);
}

}  // namespace

int run_start(Arguments arguments) {
  StartFlags flags;
  Options parser{"start",
                 "Starts a head, or a node that joins one, and returns once it is ready.\n\n"
                 "Examples:\n"
                 "  troupe start --head\n"
                 "  troupe start --head --bind 0.0.0.0\n"
                 "  troupe start --address 10.0.0.5:7420 --bind 0.0.0.0 --token-file token --label zone=a\n"};
  declare_start_flags(parser, flags);
  if (!parser.parse(arguments)) return 0;
  if (flags.head == flags.address.has_value()) {
    throw InvalidArgument{"give one of --head and --address HOST:PORT; see `troupe start --help`"};
  }
  if (flags.address && flags.address->starts_with("http") &&
      flags.address->find("://") != std::string::npos) {
    throw InvalidArgument{
        "--address takes the head's HOST:PORT for nodes (7420 by default), not its HTTP address"};
  }
  check_flags_suit_role(flags);
  const auto serve = [&](const Ready& ready) {
    hold_stop_signals();
    if (flags.head) {
      serve_head(flags, ready);
    } else {
      serve_node(flags, ready);
    }
  };
  if (flags.block) {
    run_in_foreground(serve);
  } else {
    run_in_background(serve);
  }
  return 0;
}

int run_stop(Arguments arguments) {
  std::optional<std::string> timeout;
  Options parser{
      "stop",
      "Stops the head and the nodes that were started on this machine with this TROUPE_HOME. A head\n"
      "stops its jobs first.\n\nExample:\n  troupe stop --timeout 120\n"};
  parser.optional("--timeout", timeout, "Seconds to wait for each before killing it, 30");
  if (!parser.parse(arguments)) return 0;
  const double timeout_s = std::min(parse_amount("--timeout", timeout.value_or("30")), 1e6);

  const Home home;
  const std::vector<Daemon> daemons = home.daemons();
  if (daemons.empty()) fmt::print(stderr, "Nothing is running on {}.\n", home.folder().string());
  for (const auto& [kind, pid] : daemons) {
    const Descriptor process = watch_process(pid);
    if (process.get() < 0) continue;
    if (kill(pid, SIGTERM) != 0) throw_errno(fmt::format("cannot stop the {} (pid {})", kind, pid));
    kill(pid, SIGCONT);
    const bool ended = process.ready_within(static_cast<int>(timeout_s * 1000));
    if (!ended && kill(pid, SIGKILL) == 0 && !process.ready_within(10'000)) {
      throw Timeout{fmt::format("the {} (pid {}) has not ended even on SIGKILL", kind, pid)};
    }
    fmt::print(stderr, "{} the {} (pid {}).\n", ended ? "Stopped" : "Killed", kind, pid);
    if (!ended) fmt::print(stderr, "Its jobs' processes may live until their grace period is over.\n");
  }
  if (!exists(home.machines_left_file())) return 0;
  const std::string machines = read_file(home.machines_left_file());
  remove(home.machines_left_file());
  if (machines.empty()) return 0;
  fmt::print(stderr, "The autoscaler has not removed these machines, which may still run:\n{}", machines);
  return 1;
}

}  // namespace troupe::cli
