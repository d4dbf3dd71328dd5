#pragma once

#include <troupe/runtime/error.hpp>
#include <troupe/train/nn/ops.hpp>

#include <string>

namespace troupe::train::nn {

/// Throws InvalidArgument, naming the op, unless `input` has this type and width.
inline void require_input(const std::string& op, Value input, compute::DType type, std::size_t cols) {
  if (input.type() == type && input.cols() == cols) return;
  const std::size_t rows = input.graph().most(input.rows());
  throw InvalidArgument{op + " was given " + compute::to_string({nullptr, input.type(), rows, input.cols()}) +
                        "; it takes " + compute::to_string({nullptr, type, rows, cols})};
}

inline void require_same_rows(const std::string& op, Value one, Value other) {
  if (one.rows() != other.rows())
    throw InvalidArgument{op + " was given values that do not share their rows"};
}

/// Leaves out what is absent.
template <class Item>
std::vector<Item> listed(std::initializer_list<std::optional<Item>> items) {
  std::vector<Item> result;
  for (const std::optional<Item>& item : items) {
    if (item) result.push_back(*item);
  }
  return result;
}

/// The backward step of a linear layer, in which any gradient may be absent. With `accumulate`, d_input is
/// added to.
void run_linear_backward(compute::Device& device, const compute::LinearBackward& op, bool accumulate = false);

}  // namespace troupe::train::nn
