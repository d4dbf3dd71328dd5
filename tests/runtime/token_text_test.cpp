#include "system/token_text.hpp"

#include <catch2/catch.hpp>

namespace troupe::detail {
namespace {

TEST_CASE("a token reads the same however an editor has saved its file") {
  using std::string_literals::operator""s;
  CHECK(trimmed_token("xy") == "xy");
  CHECK(trimmed_token(" xy\r\n") == "xy");
  CHECK(trimmed_token("\xEF\xBB\xBFxy\n") == "xy");
  CHECK(trimmed_token("\xFF\xFEx\0y\0\r\0\n\0"s) == "xy");
  CHECK(trimmed_token("\xFE\xFF\0x\0y\0\n"s) == "xy");
  CHECK(trimmed_token(" \n").empty());
}

}  // namespace
}  // namespace troupe::detail
