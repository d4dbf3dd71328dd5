#include <troupe/gpu/nccl_settings.hpp>

#include <pwd.h>
#include <unistd.h>
#include <catch2/catch.hpp>

#include "gpu/scoped_variable.hpp"
#include "support/scratch_folder.hpp"

namespace troupe::gpu {
namespace {

struct DefaultOutcome {
  std::string variable = "unset";
  std::string warnings;
};

DefaultOutcome set_interface_default(const char* config_text, const char* variable = nullptr) {
  testing::ScratchFolder folder;
  const testing::ScopedVariable config{"NCCL_CONF_FILE", folder.write("nccl.conf", config_text).c_str()};
  const testing::ScopedVariable interface{"NCCL_SOCKET_IFNAME", variable};
  DefaultOutcome outcome;
  set_nccl_default(
      "NCCL_SOCKET_IFNAME", [] { return "ours"; },
      [&](const std::string& sentence) { outcome.warnings += sentence; });
  if (const char* value = std::getenv("NCCL_SOCKET_IFNAME")) outcome.variable = value;
  return outcome;
}

TEST_CASE("the site's nccl.conf and the environment win over Troupe's default") {
  const auto [text, expected] = GENERATE(table<const char*, const char*>({
      {"NCCL_SOCKET_IFNAME=ib0\n", "unset"},
      {"NCCL_DEBUG=WARN\n\nNCCL_SOCKET_IFNAME==ib0,ib1", "unset"},
      {"", "ours"},
      {"#NCCL_SOCKET_IFNAME=ib0\n", "ours"},
      {"NCCL_SOCKET_IFNAMES=ib0\nNOTE=NCCL_SOCKET_IFNAME=ib0\n", "ours"},
  }));
  CAPTURE(text);
  const DefaultOutcome outcome = set_interface_default(text);
  CHECK(outcome.variable == expected);
  CHECK(outcome.warnings.empty());
  CHECK(set_interface_default(text, "eth1").variable == "eth1");
}

TEST_CASE("a line that NCCL would ignore or misread is named") {
  const auto [text, expected, warning] = GENERATE(table<const char*, const char*, const char*>({
      {"\nNCCL_SOCKET_IFNAME = ib0\n", "ours", "NCCL ignores line 2 of "},
      {"export NCCL_SOCKET_IFNAME=ib0\n", "ours", "NCCL ignores line 1 of "},
      {"\uFEFFNCCL_SOCKET_IFNAME=ib0\n", "ours", "NCCL ignores line 1 of "},
      {"NCCL_SOCKET_IFNAME=ib0\r\n", "unset", "NCCL may misread line 1 of "},
      {"NCCL_SOCKET_IFNAME=\"ib0\"\n", "unset", "NCCL may misread line 1 of "},
  }));
  CAPTURE(text);
  const DefaultOutcome outcome = set_interface_default(text);
  CHECK(outcome.variable == expected);
  CHECK_THAT(outcome.warnings, Catch::StartsWith(warning));
}

TEST_CASE("NCCL_CONF_FILE takes the place of the user's file, but not of the machine's") {
  const testing::ScopedVariable empty{"NCCL_CONF_FILE", ""};
  const std::string home = getpwuid(getuid())->pw_dir;
  CHECK(nccl_config_files() == std::vector<std::string>{home + "/.nccl.conf", "/etc/nccl.conf"});
  const testing::ScopedVariable chosen{"NCCL_CONF_FILE", "mine.conf"};
  CHECK(nccl_config_files() == std::vector<std::string>{"mine.conf", "/etc/nccl.conf"});
}

}  // namespace
}  // namespace troupe::gpu
