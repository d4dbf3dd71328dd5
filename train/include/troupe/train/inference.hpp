#pragma once

#include <troupe/train/completion.hpp>
#include <troupe/train/config.hpp>
#include <troupe/train/hub.hpp>
#include <troupe/train/tokenizer.hpp>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::train {

namespace detail {
struct InferenceFiles;
class LocalEngine;
}  // namespace detail

/// Such as "chatml". Throws InvalidArgument, with the names that there are.
[[nodiscard]] ChatFormat chat_format_named(std::string_view name);

struct InferenceModelOptions {
  /// PEFT adapters to load beside the model: for each name, its folder or hub name.
  std::map<std::string, std::string> adapters;
  std::optional<ChatFormat> chat_format;     ///< That of the model's chat template unless given.
  std::optional<std::string> system_prompt;  ///< For conversations that have none.
  HubOptions hub;
};

/// A model's files, found and checked, without its weights. It turns text into requests, and engines are
/// made from it. Cheap to copy, and callable from any thread.
class InferenceModel {
 public:
  /// `name` is the folder or hub name of a Hugging Face model, or of a PEFT adapter, which is merged into its
  /// base model.
  explicit InferenceModel(const std::string& name, const InferenceModelOptions& options = {});

  /// The folder or hub name that was given to the constructor.
  [[nodiscard]] const std::string& name() const;
  /// The model's context length, in tokens.
  [[nodiscard]] std::size_t context() const;
  [[nodiscard]] std::vector<std::string> adapters() const;
  /// Nothing if the folder has no tokenizer.json.
  [[nodiscard]] const std::optional<Tokenizer>& tokenizer() const;
  /// A sentence for the user, if the model has a chat template and `text` is not in its format.
  [[nodiscard]] std::optional<std::string> hint_for_bare_prompt(std::string_view text) const;

  /// `settings` with a prompt that continues `text`. Throws InvalidArgument without a tokenizer.
  [[nodiscard]] GenerationRequest continue_text(std::string_view text, GenerationRequest settings = {}) const;
  /// `settings` with a prompt that asks for the assistant's next message. `messages` is a JSON list such as
  /// [{"role": "user", "content": "Hi"}]. A special token that is spelled in a message stays text. Throws
  /// InvalidData for bad messages, and InvalidArgument if the chat format is not known. A message's key that
  /// the format has no place for is refused too, unless there is an `on_unused_key` to tell.
  [[nodiscard]] GenerationRequest answer_messages(
      const std::string& messages, GenerationRequest settings = {},
      const std::function<void(const std::string&)>& on_unused_key = {}) const;
  /// The same for one message from the user.
  [[nodiscard]] GenerationRequest answer_user(std::string_view text, GenerationRequest settings = {}) const;
  /// Throws as those two do if there is no chat format.
  void require_chat_format() const;

  /// Throws InvalidArgument, naming the cause, unless this model can run the request.
  void check(const GenerationRequest& request) const;

  /// For Troupe's own libraries.
  [[nodiscard]] const detail::InferenceFiles& files() const { return *files_; }

 private:
  std::shared_ptr<const detail::InferenceFiles> files_;
};

inline constexpr std::size_t most_running_requests = 1024;

struct InferenceOptions {
  DeviceChoice device = DeviceChoice::Cpu;
  Precision precision = Precision::Fp32;
  /// That run together; more wait. By default 32 on a CPU, and 256 on a GPU.
  std::optional<std::size_t> most_requests;
  /// The most tokens in one pass. A longer prompt is read in chunks, between which the other requests get
  /// their tokens. By default 256 on a CPU and 2,048 on a GPU, or `most_requests` if that is more.
  std::optional<std::size_t> pass_tokens;
  /// The size of the key-value cache. By default, what the requests can use or the memory can spare.
  std::optional<std::size_t> cache_tokens;
};

/// Runs many requests at once on one device of this process. For one thread at a time.
///
/// INFER-1 (alone or together): in fp32, what else is in the engine changes a request's tokens only by
/// rounding at a tie. That includes chunks, shared prefixes, pre-emption and resuming.
class InferenceEngine {
 public:
  /// Loads the weights.
  explicit InferenceEngine(const InferenceModel& model, const InferenceOptions& options = {});
  InferenceEngine(InferenceEngine&& other) noexcept;
  InferenceEngine& operator=(InferenceEngine&& other) noexcept;
  ~InferenceEngine();

  /// Queues a request. Throws as `InferenceModel::check` does, and for a prompt that the cache cannot hold.
  RequestId submit(GenerationRequest request);
  /// Frees its pages. It has no more progress. An id that is unknown or has finished is ignored.
  void cancel(RequestId request);

  /// Makes one pass, and returns what it added to each request. If it throws, every request is cancelled.
  std::vector<RequestProgress> step();
  /// Whether every request has finished.
  [[nodiscard]] bool idle() const;

  [[nodiscard]] EngineStats stats() const;
  [[nodiscard]] std::string device_name() const;

 private:
  std::unique_ptr<detail::LocalEngine> engine_;
};

}  // namespace troupe::train
