// Fits a line by gradient descent. One actor holds the weights; tasks compute gradients on their shards.

#include <troupe/troupe.hpp>

#include <iomanip>
#include <iostream>
#include <random>
#include <vector>

namespace {

using Weights = std::vector<double>;

struct Sample {
  std::vector<double> features;
  double target = 0;
  MSGPACK_DEFINE(features, target)
};

/// Noisy points on the plane 2a - 3b + 0.5c.
std::vector<Sample> make_shard(unsigned seed) {
  std::mt19937 random{seed};
  std::normal_distribution<double> normal;
  std::vector<Sample> shard(500);
  for (Sample& sample : shard) {
    sample.features = {normal(random), normal(random), normal(random)};
    const std::vector<double>& x = sample.features;
    sample.target = (2 * x[0]) - (3 * x[1]) + (0.5 * x[2]) + (0.01 * normal(random));
  }
  return shard;
}

Weights gradient(const Weights& weights, const std::vector<Sample>& shard) {
  Weights mean(weights.size());
  for (const Sample& sample : shard) {
    double error = -sample.target;
    for (std::size_t i = 0; i < weights.size(); ++i) error += weights[i] * sample.features[i];
    for (std::size_t i = 0; i < weights.size(); ++i)
      mean[i] += error * sample.features[i] / static_cast<double>(shard.size());
  }
  return mean;
}

class Server {
 public:
  Server(std::size_t size, double rate) : weights_(size), rate_{rate} {}

  const Weights& weights() const { return weights_; }
  void apply(const Weights& gradient) {
    for (std::size_t i = 0; i < weights_.size(); ++i) weights_[i] -= rate_ * gradient[i];
  }

 private:
  Weights weights_;
  double rate_;
};

}  // namespace

int main(int argc, char** argv) {
  troupe::Registry code;
  code.add<make_shard>("make_shard").add<gradient>("gradient");
  code.add_actor<Server, std::size_t, double>("Server").add<&Server::weights>("weights").add<&Server::apply>(
      "apply");
  troupe::serve_if_worker(code, argc, argv);

  const troupe::Runtime runtime = troupe::start(code);
  const auto server = runtime.spawn<Server>(3, 0.1);
  std::vector<troupe::Future<std::vector<Sample>>> shards(4);
  for (unsigned seed = 0; seed < shards.size(); ++seed) shards[seed] = runtime.call<make_shard>(seed);

  // Nothing here waits: futures carry the order, and the server takes its calls in turn.
  std::vector<troupe::Future<void>> updates;
  for (int round = 0; round < 30; ++round) {
    const troupe::Future<Weights> weights = server.call<&Server::weights>();
    for (const auto& shard : shards)
      updates.push_back(server.call<&Server::apply>(runtime.call<gradient>(weights, shard)));
  }
  troupe::get_all(updates);

  std::cout << "weights:" << std::fixed << std::setprecision(1);
  for (const double weight : server.call<&Server::weights>().get()) std::cout << ' ' << weight;
  std::cout << '\n';
}
