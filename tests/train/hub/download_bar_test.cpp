#include "download_bar.hpp"

#include <catch2/catch.hpp>

namespace troupe::cli {
namespace {

DownloadBar::Time at_ms(int milliseconds) {
  return DownloadBar::Time{std::chrono::milliseconds{milliseconds}};
}

TEST_CASE("on a terminal, a file's line is redrawn, and resumed bytes add no speed") {
  DownloadBar bar{80};
  CHECK(bar.update({"w", 50'000'000, 200'000'000}, at_ms(0)) ==
        "\r[#####               ] w  50.0 MB/200.0 MB\x1B[K");
  CHECK(bar.update({"w", 51'000'000, 200'000'000}, at_ms(50)).empty());
  CHECK(bar.update({"w", 100'000'000, 200'000'000}, at_ms(50'000)) ==
        "\r[##########          ] w  100.0 MB/200.0 MB  1.0 MB/s  0:01:40 left\x1B[K");
  CHECK(bar.interrupt() == "\n");
  CHECK(bar.interrupt().empty());
  CHECK(bar.update({"w", 200'000'000, 200'000'000}, at_ms(50'001)) ==
        "\r[####################] w  200.0 MB\x1B[K\n");
  CHECK(bar.interrupt().empty());
}

TEST_CASE("in a log, a download has a line every five seconds and at its end") {
  DownloadBar bar{std::nullopt};
  CHECK(bar.update({"empty", 0, 0}, at_ms(0)) == "[####################] empty  0 B\n");
  CHECK(bar.update({"w", 0, 1000}, at_ms(0)).empty());
  CHECK(bar.update({"w", 400, 1000}, at_ms(4000)).empty());
  CHECK(bar.update({"w", 500, 1000}, at_ms(5000)) ==
        "[##########          ] w  500 B/1.0 kB  100 B/s  0:00:05 left\n");
  CHECK(bar.update({"w", 1000, 1000}, at_ms(5001)) == "[####################] w  1.0 kB\n");
}

TEST_CASE("a download's line never wraps, and another file starts a new one") {
  const std::size_t columns = GENERATE(1, 10, 50, 80);
  DownloadBar bar{columns};
  const std::string file = "model-00001-of-00004.safetensors";
  for (const int step : {0, 1}) {
    const std::string text = bar.update({file, step * 1'000'000'000ULL, 5'000'000'000}, at_ms(step * 1000));
    CHECK(text.size() - std::string_view{"\r\x1B[K"}.size() < columns);
  }
  CHECK(bar.update({"next", 0, 10}, at_ms(1001)).starts_with("\n\r"));
}

}  // namespace
}  // namespace troupe::cli
