#pragma once

#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

namespace troupe {

namespace detail {
void run_on_helper_thread(const std::function<void()>& work);
}

/// Runs `work()` on a helper thread, and returns its result or throws its exception. Meanwhile the worker
/// runs other calls, as it does during `get()`. Outside a call or a continuation, it just calls `work()`.
///
/// It returns only when `work` has, even if the call is cancelled, so `work` may use local variables.
template <class Work>
auto run_blocking(Work work) {
  using Result = std::remove_cvref_t<std::invoke_result_t<Work&>>;
  if constexpr (std::is_void_v<Result>) {
    detail::run_on_helper_thread([&] { work(); });
  } else {
    std::optional<Result> result;
    detail::run_on_helper_thread([&] { result.emplace(work()); });
    return Result(std::move(result).value());
  }
}

}  // namespace troupe
