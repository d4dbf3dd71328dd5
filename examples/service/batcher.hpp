#pragma once

#include <troupe/troupe.hpp>

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "model.hpp"

/// Gathers requests into batches for a pool of models. There is no timer: a batch is whatever has come while
/// every model was busy, so a lone request never waits for company.
class Batcher {
 public:
  explicit Batcher(const std::vector<troupe::Actor<Model>>& models) : pool_{models} {
    senders_.resize(models.size());
    for (std::jthread& sender : senders_)
      sender = std::jthread{[this](const std::stop_token& stop) { send_batches(stop); }};
  }

  /// Blocks for the text's score, or throws what its batch failed with. Callable from any thread.
  int score(std::string text) {
    std::unique_lock lock{mutex_};
    std::future<int> score = waiting_.emplace_back(Request{.text = std::move(text)}).score.get_future();
    lock.unlock();
    arrived_.notify_one();
    return score.get();
  }

 private:
  struct Request {
    std::string text;
    std::promise<int> score;
  };

  static constexpr std::size_t largest_batch = 32;

  void send_batches(const std::stop_token& stop) {
    while (true) {
      std::vector<std::string> texts;
      std::vector<std::promise<int>> answers;
      {
        std::unique_lock lock{mutex_};
        if (!arrived_.wait(lock, stop, [this] { return !waiting_.empty(); })) return;
        for (; !waiting_.empty() && texts.size() < largest_batch; waiting_.pop_front()) {
          texts.push_back(std::move(waiting_.front().text));
          answers.push_back(std::move(waiting_.front().score));
        }
      }
      try {
        // Scoring changes nothing, so a batch that a crash cuts off can safely run again.
        const std::vector<int> scores =
            pool_.call<&Model::score>({.retries = 3}, texts).get(std::chrono::seconds{10});
        for (std::size_t i = 0; i < answers.size(); ++i) answers[i].set_value(scores[i]);
      } catch (const std::exception&) {
        for (std::promise<int>& answer : answers) answer.set_exception(std::current_exception());
      }
    }
  }

  troupe::ActorPool<Model> pool_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Request> waiting_;  ///< At most one for each of the server's threads.
  std::vector<std::jthread> senders_;
};
