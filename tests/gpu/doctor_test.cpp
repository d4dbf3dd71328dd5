#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "gpu/made_up_machine.hpp"

namespace troupe::cli {
namespace {

using Catch::Contains;

TEST_CASE("doctor succeeds on a machine with no driver, and says why there is no GPU") {
  const testing::MadeUpMachine machine;
  const testing::Outcome text = machine.troupe("", "doctor");
  CHECK(text.status == 0);
  CHECK_THAT(text.output,
             Contains("Driver Not Loaded") && Contains("shared memory") && Contains("no GPU here"));

  const testing::Outcome json = machine.troupe("", "doctor --json");
  CHECK(json.status == 0);
  const auto report = nlohmann::json::parse(json.output);
  CHECK(report.at("gpus") == nlohmann::json::array());
  CHECK(report.at("cuda_usable") == false);
  CHECK(report.at("cpu").at("cores") >= 1);
  CHECK(report.at("memory").at("total_bytes") > 0);
  for (const auto& check : report.at("checks"))
    CHECK((check.at("remedy").get<std::string>().empty()) == (check.at("verdict") == "ok"));
}

TEST_CASE("doctor fails when there is a GPU but no CUDA module") {
  const testing::Outcome outcome =
      testing::MadeUpMachine{}.troupe("STAND_IN_GPUS=hx TROUPE_CUDA_MODULE=/missing.so", "doctor");
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.output, Contains("Made-up GPU") && Contains("GPU is lost") && Contains("/missing.so"));
}

TEST_CASE("doctor refuses what it does not understand") {
  const testing::MadeUpMachine machine;
  CHECK(machine.troupe("", "doctor --jsno").status == 2);
  const testing::Outcome outcome = machine.troupe("TROUPE_SKIP_CUDA_CHECK=yes", "doctor");
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.errors, Contains("must be 0 or 1"));
}

#ifdef HAVE_EMULATED_CUDA
TEST_CASE("doctor applies the version rules") {
  const testing::MadeUpMachine machine;
  const testing::Outcome sound = machine.troupe("STAND_IN_GPUS=hh CUDA_VISIBLE_DEVICES=1", "doctor --json");
  CHECK(sound.status == 0);
  const auto report = nlohmann::json::parse(sound.output);
  REQUIRE(report.at("gpus").size() == 1);
  CHECK(report.at("gpus").at(0).at("index") == 1);
  CHECK(report.at("cuda_usable") == true);
  REQUIRE(report.at("libraries").size() == 4);
  for (const auto& library : report.at("libraries")) CHECK(library.at("loaded") == library.at("built"));

  const std::string old_driver = "STAND_IN_GPUS=h STAND_IN_DRIVER_CUDA=11080";
  const testing::Outcome refused = machine.troupe(old_driver, "doctor");
  CHECK(refused.status == 1);
  CHECK_THAT(refused.output, Contains("supports CUDA 11.8") && Contains("Remedy: Install an NVIDIA driver"));
  CHECK(machine.troupe(old_driver + " TROUPE_SKIP_CUDA_CHECK=1", "doctor").status == 0);
}
#endif

}  // namespace
}  // namespace troupe::cli
