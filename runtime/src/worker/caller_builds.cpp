#include "worker/caller_builds.hpp"

#include <fmt/core.h>

#include "hosting/schema.hpp"

namespace troupe::detail {

const Code* CallerBuilds::accept(Address caller, const RunCall& call) {
  const Code* code = core_.code.find(call.code);
  if (const auto verdict = verdicts_.find({caller, call.code.name_hash}); verdict != verdicts_.end()) {
    if (!verdict->second) return code;
    core_.transport.send(caller, CallDone{.call = call.call, .failure = verdict->second});
    return nullptr;
  }
  if (code != nullptr && code->id.signature_hash == call.code.signature_hash) return code;
  CallMismatched mismatch{.call = call.call, .program = program_path()};
  if (code != nullptr) mismatch.signature = code->callable.signature;
  core_.transport.send(caller, mismatch);
  return nullptr;
}

void CallerBuilds::on(Address caller, const DescribeCode& message) {
  const Code* code = core_.code.find(message.code);
  if (code == nullptr) return;
  const bool is_same =
      code->schema == message.schema && code->id.signature_hash == message.code.signature_hash;
  if (is_same && message.build == build_of(code->callable)) return;

  const SchemaComparison comparison =
      compare_schemas(message.schema, code->schema, {"the caller", "the worker"});
  if (comparison.unchecked && !comparison.conflict && message.warns) {
    core_.transport.send(
        message.warns,
        Log::warning(fmt::format(
            "{} is called from another build, and Troupe cannot see the fields of {}. If they differ, "
            "it is misread",
            code->name, *comparison.unchecked)));
  }
  if (is_same) return;
  core_.watcher.watch(caller);
  std::optional<Failure>& verdict = verdicts_[{caller, message.code.name_hash}];
  if (!comparison.conflict) return;
  verdict = {
      ErrorCode::TypeMismatch,
      fmt::format("{} differs between two builds: {}. The caller, {}, has `{}`, and the worker, {}, has `{}`",
                  code->name, *comparison.conflict, message.program, message.signature, program_path(),
                  code->callable.signature)};
}

void CallerBuilds::on_death(Address caller) {
  verdicts_.erase(verdicts_.lower_bound({caller, 0}), verdicts_.upper_bound({caller, UINT64_MAX}));
}

}  // namespace troupe::detail
