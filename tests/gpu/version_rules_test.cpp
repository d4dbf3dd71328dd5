#include <troupe/gpu/version_rules.hpp>
#include <troupe/runtime/error.hpp>

#include <catch2/catch.hpp>

namespace troupe::gpu {
namespace {

using Catch::Contains;

/// A build with CUDA 12.9, machine code for 8.0 and 9.0, PTX for 9.0, and one library.
struct Situation {
  std::optional<Version> driver = Version{12, 9};
  Version gpu{9, 0};
  LibraryUse library{.name = "NCCL", .built = Version{2, 9, 5}, .loaded = Version{2, 9, 5}};

  [[nodiscard]] std::vector<Finding> findings(Mismatches mismatches = Mismatches::Refuse) const {
    return judge(
        {.toolkit = {12, 9}, .machine_code = {{8, 0}, {9, 0}}, .ptx = {{9, 0}}, .libraries = {library}},
        {.gpus = {{.compute_capability = gpu}}, .driver_cuda = driver}, mismatches);
  }

  /// The verdicts on the driver, the GPU and the library.
  [[nodiscard]] std::string verdicts(Mismatches mismatches = Mismatches::Refuse) const {
    std::string text;
    for (const Finding& finding : findings(mismatches)) {
      CHECK(finding.remedy.empty() == (finding.verdict == Verdict::Ok));
      text += (text.empty() ? "" : " ") + std::string{to_string(finding.verdict)};
    }
    return text;
  }
};

Situation loading(std::optional<Version> version) {
  Situation situation;
  situation.library.loaded = version;
  return situation;
}

TEST_CASE("version codes decode as each library writes them") {
  CHECK(to_string(Version::of_cuda(12100)) == "12.10");
  CHECK(to_string(Version::of_library(22809)) == "2.28.9");
  CHECK(to_string(Version::of_library(2804)) == "2.8.4");
  CHECK(to_string(Version::of_library(130100)) == "13.1");
}

TEST_CASE("a driver as new as the build, or newer, is fine") {
  const Version driver = GENERATE(Version{12, 9}, Version{12, 10}, Version{13, 0}, Version{100, 0});
  CHECK(Situation{.driver = driver}.verdicts() == "ok ok ok");
  CHECK(Situation{.driver = driver, .gpu = {12, 0}}.verdicts() == "ok ok ok");
}

TEST_CASE("an older driver of the same major version is an error only if PTX must be compiled") {
  CHECK(Situation{.driver = Version{12, 2}, .gpu = {8, 6}}.verdicts() == "warning ok ok");
  const Situation needs_ptx{.driver = Version{12, 2}, .gpu = {10, 0}};
  CHECK(needs_ptx.verdicts() == "warning error ok");
  CHECK(needs_ptx.verdicts(Mismatches::Allow) == "warning warning ok");
}

TEST_CASE("a driver of an older major version is an error that names both versions") {
  const Situation situation{.driver = Version{11, 10}};
  CHECK(situation.verdicts() == "error ok ok");
  CHECK(situation.verdicts(Mismatches::Allow) == "warning ok ok");
  CHECK_THAT(situation.findings()[0].detail, Contains("11.10") && Contains("12.9"));
  CHECK_THAT(situation.findings()[0].remedy, Contains("driver for CUDA 12.9") && Contains("rebuild"));
}

TEST_CASE("a library is judged by its major and minor version") {
  CHECK(loading(Version{2, 10}).verdicts() == "ok ok ok");
  CHECK(loading(Version{2, 9, 1}).verdicts() == "ok ok ok");
  CHECK(loading(Version{2, 8, 9}).verdicts() == "ok ok warning");
  CHECK(loading(Version{1, 99}).verdicts() == "ok ok error");
  CHECK(loading(Version{3, 0}).verdicts() == "ok ok error");
  CHECK(loading(Version{3, 0}).verdicts(Mismatches::Allow) == "ok ok warning");
}

TEST_CASE("having no driver is only a warning") {
  CHECK(Situation{.driver = std::nullopt}.verdicts() == "warning ok ok");
}

TEST_CASE("skipping the check does not supply what is missing") {
  CHECK(Situation{.gpu = {7, 5}}.verdicts(Mismatches::Allow) == "ok error ok");
  CHECK(loading(std::nullopt).verdicts(Mismatches::Allow) == "ok ok error");
}

TEST_CASE("an optional library that is missing says what is lost") {
  Situation situation = loading(std::nullopt);
  situation.library.without_it = "one GPU is the limit";
  if (GENERATE(true, false)) situation.library.built.reset();
  CHECK(situation.verdicts() == "ok ok warning");
  CHECK_THAT(situation.findings()[2].detail, Contains("one GPU is the limit"));
}

TEST_CASE("only TROUPE_SKIP_CUDA_CHECK=1 skips the check") {
  CHECK(parse_skip_cuda_check("1") == Mismatches::Allow);
  CHECK(parse_skip_cuda_check("0") == Mismatches::Refuse);
  CHECK(parse_skip_cuda_check("") == Mismatches::Refuse);
  CHECK(parse_skip_cuda_check(nullptr) == Mismatches::Refuse);
  CHECK_THROWS_AS(parse_skip_cuda_check("yes"), InvalidArgument);
}

}  // namespace
}  // namespace troupe::gpu
