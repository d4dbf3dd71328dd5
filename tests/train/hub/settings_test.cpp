// Names and environment variables.

#include "hub_fixture.hpp"

namespace troupe::testing {
namespace {

using Catch::Contains;
using train::hub::HubSettings;

TEST_CASE_METHOD(HubFixture, "a hub name is owner/name, unless the owner is a local folder") {
  for (const char* name : {"acme/tiny", "A-1/b_2.5", "acme/tiny@v1", "acme/tiny@refs/pr/1"})
    CHECK(train::is_hub_name(name, home.path()));
  for (const char* path : {"", "gpt2", "./tiny", "../tiny", "/acme/tiny", "/tiny", "acme/tiny/", "a/b/c",
                           "~/tiny", "my models/tiny", "a--b/c", "acme/..", "acme/tiny.git", "a@b/c"}) {
    CAPTURE(path);
    CHECK(!train::is_hub_name(path, home.path()));
    CHECK(train::find_model(path).string() == path);
  }
  create_directory(home / "acme");
  create_symlink(home / "unmounted", home / "disk");
  CHECK(!train::is_hub_name("acme/tiny", home.path()));
  CHECK(!train::is_hub_name("disk/tiny", home.path()));
  CHECK_THROWS_WITH(train::download_model("gpt2"), Contains("owner/name"));
  CHECK(hub.take_requests().empty());
}

TEST_CASE_METHOD(HubFixture, "each variable for the cache overrides those before it") {
  const auto cache_with = [&](const std::string& name, const std::string& value) {
    environment.set(name, value);
    return HubSettings::from_environment().cache;
  };
  environment.set("HF_HOME", "");
  environment.set("XDG_CACHE_HOME", std::nullopt);
  environment.set("PART", "part");
  CHECK(cache_with("HOME", home.path()) == home / ".cache/huggingface/hub");
  CHECK(cache_with("XDG_CACHE_HOME", home / "xdg") == home / "xdg/huggingface/hub");
  CHECK(cache_with("HF_HOME", "~/hf") == home / "hf/hub");
  CHECK(cache_with("HUGGINGFACE_HUB_CACHE", "old") == std::filesystem::current_path() / "old");
  CHECK(cache_with("HF_HUB_CACHE", "$HOME/${PART}s/$NOT_SET/$") == home / "parts/$NOT_SET/$");
}

TEST_CASE_METHOD(HubFixture, "each source of the token overrides those before it") {
  const auto token_with = [&](const std::string& name, const std::string& value) {
    environment.set(name, value);
    return HubSettings::from_environment().token;
  };
  CHECK(HubSettings::from_environment().token.empty());
  home.write("token", " first\r\n");
  CHECK(token_with("HF_TOKEN", "") == "first");
  CHECK(token_with("HF_TOKEN_PATH", home.write("other", "second")) == "second");
  CHECK(token_with("HUGGING_FACE_HUB_TOKEN", "third") == "third");
  CHECK(token_with("HF_TOKEN", "fourth\n") == "fourth");
  CHECK(token_with("HF_HUB_DISABLE_IMPLICIT_TOKEN", "true").empty());
}

TEST_CASE_METHOD(HubFixture, "timeouts, certificates and the endpoint come from the environment") {
  environment.set("HF_ENDPOINT", hub.url() + "//");
  environment.set("HF_HUB_ETAG_TIMEOUT", "1500000000");
  environment.set("HF_HUB_DOWNLOAD_TIMEOUT", "77");
  CHECK(holds(find(), files));
  CHECK(HubSettings::from_environment().metadata_timeout == std::chrono::hours{24});
  CHECK(HubSettings::from_environment().download_timeout == std::chrono::seconds{77});
  for (const char* name : {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    environment.set(name, (home / name).string());
    CHECK(HubSettings::from_environment().ca_file == (home / name).string());
  }
}

TEST_CASE_METHOD(HubFixture, "a malformed variable is named") {
  const auto [name, value] = GENERATE(table<std::string, std::string>({{"HF_ENDPOINT", "127.0.0.1"},
                                                                       {"HF_HUB_ETAG_TIMEOUT", "soon"},
                                                                       {"HF_HUB_DOWNLOAD_TIMEOUT", "-1"},
                                                                       {"HF_TOKEN", "secret\nX-More: 1"}}));
  environment.set(name, value);
  CHECK_THAT(failure<InvalidArgument>(), Contains(name) && !Contains("secret"));
}

}  // namespace
}  // namespace troupe::testing
