#pragma once

#include <troupe/train/hub.hpp>

#include "fake_hub.hpp"
#include "hub/snapshot.hpp"
#include "support/scratch_folder.hpp"

#include <catch2/catch.hpp>
#include <optional>
#include <random>
#include <sstream>

namespace troupe::testing {

/// Changes environment variables, and puts them back at the end of a test.
class TestEnvironment {
 public:
  TestEnvironment() = default;
  TestEnvironment(const TestEnvironment&) = delete;
  TestEnvironment& operator=(const TestEnvironment&) = delete;
  ~TestEnvironment() {
    for (const auto& [name, value] : saved_) put(name, value);
  }

  void set(const std::string& name, const std::optional<std::string>& value) {
    const char* old = std::getenv(name.c_str());
    saved_.emplace(name, old != nullptr ? std::optional<std::string>{old} : std::nullopt);
    put(name, value);
  }

 private:
  static void put(const std::string& name, const std::optional<std::string>& value) {
    if (value) {
      setenv(name.c_str(), value->c_str(), 1);
    } else {
      unsetenv(name.c_str());
    }
  }

  std::map<std::string, std::optional<std::string>> saved_;
};

inline std::string random_bytes(std::size_t size, unsigned seed) {
  std::minstd_rand random{seed};
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random() >> 8U);
  return bytes;
}

inline std::string content_of(const std::filesystem::path& file) {
  std::ostringstream content;
  content << std::ifstream{file, std::ios::binary}.rdbuf();
  return content.str();
}

/// A hub that has acme/tiny, an empty cache, and an environment that leads only to those two.
struct HubFixture {
  HubFixture() {
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH",
          "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN",
          "HF_HUB_DISABLE_SYMLINKS", "HF_HUB_DISABLE_PROGRESS_BARS", "SSL_CERT_FILE", "SSL_CERT_DIR",
          "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
      environment.set(name, std::nullopt);
    }
    environment.set("HF_ENDPOINT", hub.url());
    environment.set("HF_HOME", home.path().string());
    environment.set("HF_HUB_ETAG_TIMEOUT", "120");
    environment.set("HF_HUB_DOWNLOAD_TIMEOUT", "120");
    environment.set("no_proxy", "*");
    options.on_notice = [this](const std::string& sentence) { notices += sentence + "\n"; };
  }

  /// As find_model, but with no pause between tries, and with the changes of `adjust`.
  std::filesystem::path find(const std::string& name = "acme/tiny") const {
    train::hub::HubSettings settings = train::hub::HubSettings::from_environment();
    settings.first_pause = {};
    if (adjust) adjust(settings);
    return train::hub::find_snapshot(train::hub::ModelName::parse(name), settings, options);
  }

  /// The message of the error, which must be an `Expected`.
  template <class Expected>
  std::string failure(const std::string& name = "acme/tiny") const {
    try {
      find(name);
    } catch (const Expected& error) {
      return error.what();
    }
    FAIL("the model was found");
    return "";
  }

  /// Whether `folder` has those files and no others.
  static bool holds(const std::filesystem::path& folder, const FakeHub::Files& expected) {
    FakeHub::Files found;
    for (const auto& entry : std::filesystem::directory_iterator{folder})
      found[entry.path().filename()] = content_of(entry.path());
    return found == expected;
  }

  /// The Range header of each download of `file` since the requests were last taken.
  std::vector<std::string> downloads_of(const std::string& file) {
    std::vector<std::string> ranges;
    for (const HubRequest& request : hub.take_requests()) {
      if (request.downloads(file)) ranges.push_back(request.range);
    }
    return ranges;
  }

  /// Changes the first `times` replies that bring the weights.
  void break_weights(int times, const std::function<void(HubReply&)>& change) {
    hub.inject([=](const HubRequest& request, HubReply& reply) mutable {
      if (request.downloads("model.safetensors") && times-- > 0) change(reply);
    });
  }

  TestEnvironment environment;
  ScratchFolder home;
  FakeHub hub;
  std::string weights = random_bytes(100'000, 1);
  std::string weights_etag = FakeHub::etag_of("model.safetensors", weights);
  FakeHub::Files files{{"config.json", "{}\n"}, {"tokenizer.json", "[1]"}, {"model.safetensors", weights}};
  std::string commit = hub.publish(files);
  std::filesystem::path cached = home / "hub/models--acme--tiny";
  std::filesystem::path weights_blob = cached / "blobs" / weights_etag;
  std::filesystem::path weights_partial = cached / "blobs" / (weights_etag + ".incomplete");
  train::HubOptions options;
  std::string notices;
  std::function<void(train::hub::HubSettings&)> adjust;
};

}  // namespace troupe::testing
