// What is downloaded, and how the cache is shared with Python and with other processes.

#include "hub_fixture.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cstdio>

namespace troupe::testing {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(HubFixture, "a model lands in the cache as huggingface_hub lays it out") {
  FakeHub::Files all = files;
  for (const char* other : {"pytorch_model.bin", "consolidated.safetensors", "onnx/config.json", "README.md",
                            "model.safetensors.index.json", "../config.json"}) {
    all[other] = "unwanted";
  }
  all["merges.txt"] = files["merges.txt"] = "";
  commit = hub.publish(all);
  std::vector<train::DownloadProgress> reports;
  options.on_progress = [&](const train::DownloadProgress& progress) { reports.push_back(progress); };

  const std::filesystem::path folder = train::find_model("acme/tiny", options);
  CHECK(folder == cached / "snapshots" / commit);
  CHECK(holds(folder, files));
  // What `git hash-object` prints for the config.
  CHECK(read_symlink(folder / "config.json") == "../../blobs/0967ef424bce6791893e9a57bb952f80fd536e93");
  CHECK(read_symlink(folder / "model.safetensors") == "../../blobs/" + weights_etag);
  CHECK(content_of(cached / "refs/main") == commit);
  CHECK(exists(cached / ".no_exist" / commit / "adapter_config.json"));
  CHECK(!exists(cached / ".no_exist" / commit / "model.safetensors.index.json"));
  CHECK(!exists(weights_partial));
  REQUIRE(!reports.empty());
  CHECK(reports.back().file == "model.safetensors");
  CHECK(reports.back().done == weights.size());
  CHECK(reports.back().total == weights.size());

  hub.take_requests();
  notices.clear();
  CHECK(find() == folder);
  CHECK(hub.take_requests().size() == 1);
  CHECK(find("acme/tiny@" + commit) == folder);
  CHECK(hub.take_requests().empty());
  CHECK(notices.empty());
}

TEST_CASE_METHOD(HubFixture, "sharded weights are those that the index lists") {
  files.erase("model.safetensors");
  files["model.safetensors.index.json"] =
      R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}})";
  files["1.safetensors"] = "one";
  files["2.safetensors"] = "two";
  FakeHub::Files all = files;
  all["consolidated.safetensors"] = "both";
  hub.publish(all);
  const std::filesystem::path folder = find();
  CHECK(holds(folder, files));

  remove(folder / "2.safetensors");
  environment.set("HF_HUB_OFFLINE", "1");
  CHECK_THAT(failure<NotFound>(), Contains("lacks 2.safetensors"));
}

TEST_CASE_METHOD(HubFixture, "an adapter needs no config.json") {
  files = {{"adapter_config.json", "{}"}, {"adapter_model.safetensors", weights}};
  hub.publish(files);
  CHECK(holds(find(), files));
  environment.set("HF_HUB_OFFLINE", "1");
  CHECK(holds(find(), files));
}

TEST_CASE_METHOD(HubFixture, "a repository that cannot be read is refused before any download") {
  hub.publish({{"config.json", "{}"}, {"pytorch_model.bin", "x"}});
  CHECK(failure<Unsupported>() ==
        "acme/tiny has no model.safetensors; Troupe does not read pytorch_model.bin");
  hub.publish({{"tiny.gguf", "x"}});
  CHECK_THAT(failure<Unsupported>(), Contains("neither config.json") && Contains("tiny.gguf"));
  CHECK(!exists(cached));
}

TEST_CASE_METHOD(HubFixture, "the caller can refuse a model before its weights are fetched") {
  options.before_weights = [](const std::filesystem::path& folder) {
    throw Unsupported{content_of(folder / "config.json")};
  };
  CHECK(failure<Unsupported>() == "{}\n");
  CHECK(downloads_of("model.safetensors").empty());
}

TEST_CASE_METHOD(HubFixture, "a revision has its own ref and shares unchanged blobs") {
  const std::filesystem::path first = find();
  hub.take_requests();
  files["config.json"] = "{ }";
  commit = hub.publish(files, "refs%2Fpr%2F1");
  CHECK(holds(find("acme/tiny@refs/pr/1"), files));
  CHECK(content_of(cached / "refs/refs/pr/1") == commit);
  CHECK(downloads_of("model.safetensors").empty());
  CHECK(find() == first);
  CHECK_THAT(failure<NotFound>("acme/tiny@v2"), Contains("no branch, tag or commit called v2"));
}

TEST_CASE_METHOD(HubFixture, "what Python downloaded is used, and only the rest is fetched") {
  const std::filesystem::path folder = cached / "snapshots" / commit;
  home.write(weights_blob.string(), weights);
  home.write((folder / "config.json").string(), files["config.json"]);
  home.write((cached / "refs/main").string(), commit);
  create_symlink("../../blobs/" + weights_etag, folder / "model.safetensors");

  environment.set("HF_HUB_OFFLINE", "1");
  CHECK(find() == folder);
  CHECK_THAT(notices, Contains("without tokenizer.json"));
  environment.set("HF_HUB_OFFLINE", "0");
  CHECK(holds(find("acme/tiny@" + commit), files));
  for (const HubRequest& request : hub.take_requests())
    CHECK((request.is_listing() || request.path.ends_with("/tokenizer.json")));
}

TEST_CASE_METHOD(HubFixture, "the longest incomplete file is resumed, whoever left it") {
  const auto [suffix, other] = GENERATE(std::pair{".incomplete", ".0a1b2c3d.incomplete"},
                                        std::pair{".0a1b2c3d.incomplete", ".incomplete"});
  home.write(weights_blob.string() + suffix, weights.substr(0, 700));
  home.write(weights_blob.string() + other, weights.substr(0, 5));
  CHECK(holds(find(), files));
  CHECK(downloads_of("model.safetensors") == std::vector<std::string>{"bytes=700-"});
  CHECK(!exists(std::filesystem::path{weights_blob.string() + suffix}));
  CHECK(!exists(std::filesystem::path{weights_blob.string() + other}));
}

TEST_CASE_METHOD(HubFixture, "an incomplete file of any content ends as the right one", "[HUB-2]") {
  using Ranges = std::vector<std::string>;
  const auto [left, ranges] = GENERATE_REF(table<std::string, Ranges>({{"junk", {"bytes=4-", ""}},
                                                                       {weights, {}},
                                                                       {weights + "more", {""}},
                                                                       {random_bytes(100'000, 2), {""}}}));
  home.write(weights_partial.string(), left);
  CHECK(holds(find(), files));
  CHECK(downloads_of("model.safetensors") == ranges);
}

TEST_CASE_METHOD(HubFixture, "a blob that was removed or cut short is fetched again") {
  find();
  if (GENERATE(true, false)) {
    remove(weights_blob);
  } else {
    resize_file(weights_blob, 10);
  }
  CHECK(holds(find(), files));
}

TEST_CASE_METHOD(HubFixture, "without links, a snapshot holds the files themselves") {
  if (GENERATE(true, false)) home.write(weights_blob.string(), weights);
  const bool had_blob = exists(weights_blob);
  environment.set("HF_HUB_DISABLE_SYMLINKS", "1");
  const std::filesystem::path folder = find();
  CHECK(holds(folder, files));
  CHECK(!is_symlink(folder / "model.safetensors"));
  CHECK(exists(weights_blob) == had_blob);
}

TEST_CASE_METHOD(HubFixture, "offline mode uses the cache and sends nothing") {
  const std::string variable = GENERATE("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
  const std::filesystem::path folder = find();
  hub.take_requests();
  environment.set(variable, "Yes");
  CHECK(find() == folder);
  CHECK_THAT(notices, Contains("Using the cached copy of acme/tiny") && Contains(variable));
  CHECK_THAT(failure<NotFound>("acme/other"),
             Contains("no local folder acme/other") && Contains(variable) && Contains("has no copy"));
  CHECK(hub.take_requests().empty());
}

TEST_CASE_METHOD(HubFixture, "a broken update leaves the older snapshot usable", "[HUB-5]") {
  const std::filesystem::path older = find();
  files["model.safetensors"] = "newer";
  hub.publish(files);
  break_weights(100, [](HubReply& reply) { reply = {.status = 500}; });
  CHECK_THAT(failure<IoError>(), Contains("cannot download model.safetensors of acme/tiny"));
  environment.set("HF_HUB_OFFLINE", "1");
  CHECK(find() == older);
}

TEST_CASE_METHOD(HubFixture, "two processes download a file once between them", "[HUB-3]") {
  break_weights(1, [](HubReply& reply) { reply.hold_after = 500; });
  std::unique_ptr<FILE, int (*)(FILE*)> second{nullptr, &pclose};
  std::string output;
  const auto read_until = [&](std::string_view wanted) {
    std::array<char, 1024> line{};
    while (output.find(wanted) == std::string::npos &&
           std::fgets(line.data(), line.size(), second.get()) != nullptr)
      output += line.data();
  };
  options.on_progress = [&](const train::DownloadProgress& progress) {
    if (progress.file != "model.safetensors" || progress.done == 0 || second) return;
    second.reset(popen("'" FIND_MODEL "' acme/tiny 2>&1", "r"));
    REQUIRE(second);
    read_until("Waiting for another process that is downloading model.safetensors");
    hub.release();
  };
  const std::filesystem::path folder = find();
  REQUIRE(second);
  read_until(folder.string());
  CHECK(pclose(second.release()) == 0);
  CHECK_THAT(output, Contains("Waiting for another process") && Contains(folder.string()));
  CHECK(holds(folder, files));
  CHECK(downloads_of("model.safetensors").size() == 1);
}

TEST_CASE_METHOD(HubFixture, "a lock whose holder makes no progress is not waited for forever", "[HUB-3]") {
  const std::filesystem::path lock =
      home.write("hub/.locks/models--acme--tiny/" + weights_etag + ".lock", "");
  const int holder = open(lock.c_str(), O_RDWR | O_CLOEXEC);
  REQUIRE(flock(holder, LOCK_EX) == 0);
  adjust = [](train::hub::HubSettings& settings) { settings.lock_timeout = {}; };
  CHECK_THAT(failure<Timeout>(), Contains("another process holds " + lock.string()));
  CHECK(downloads_of("model.safetensors").empty());
  close(holder);
  CHECK(holds(find(), files));
}

}  // namespace
}  // namespace troupe::testing
