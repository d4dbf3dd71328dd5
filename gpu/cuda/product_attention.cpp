// One head at a time, with the sequences as the batch. So the scratch space holds one head's scores.

#include "product_attention.hpp"

#include "kernels/kernels.hpp"

namespace troupe::gpu {
namespace {

using compute::AttentionShape;
using compute::DType;
using compute::Tensor;

enum class Part : std::uint8_t { Query, Key, Value };

/// The matrices of one head, in each sequence.
class Head {
 public:
  Head(Queue& queue, Matmul& matmul, const AttentionShape& shape, std::size_t index, std::size_t squares)
      : matmul_{matmul},
        shape_{shape},
        index_{index},
        square_cols_{compute::round_up(shape.length, 8)},
        square_bytes_{compute::round_up(shape.rows() * square_cols_ * sizeof(float), compute::alignment)},
        scratch_{static_cast<std::byte*>(queue.scratch(squares * square_bytes_))} {}

  /// Its columns of qkv or d_qkv; or, with no part, of output or d_output.
  [[nodiscard]] Matrix in(const Tensor& tensor, Part part = Part::Query) const {
    const std::size_t first = static_cast<std::size_t>(part) * shape_.width() + index_ * shape_.head_width;
    return {tensor.slice(first, 0).data,
            {tensor.type, shape_.length, shape_.head_width, tensor.cols, shape_.length * tensor.cols}};
  }

  /// One of the scratch tensors that have a row and a column for each position.
  [[nodiscard]] Tensor square(std::size_t number, DType type) const {
    return {scratch_ + number * square_bytes_, type, shape_.rows(), square_cols_};
  }

  [[nodiscard]] Matrix of_square(const Tensor& square) const {
    return {square.data,
            {square.type, shape_.length, shape_.length, square.cols, shape_.length * square.cols}};
  }

  void multiply(const Matrix& left, const Matrix& right, const Matrix& output, float scale = 1) const {
    matmul_.run(
        {.left = left, .right = right, .output = output, .scale = scale, .batches = shape_.sequences});
  }

  /// Queues the scores into square 0, and leaves square 1 for the probabilities.
  [[nodiscard]] kernels::CausalScores score(const Tensor& qkv, const Tensor& statistics) const {
    const Tensor scores = square(0, DType::F32);
    multiply(in(qkv, Part::Query), transposed(in(qkv, Part::Key)), of_square(scores), score_scale(shape_));
    return {scores, square(1, qkv.type), static_cast<float*>(statistics.data) + index_ * shape_.length,
            shape_.heads * shape_.length, shape_.length};
  }

 private:
  Matmul& matmul_;
  AttentionShape shape_;
  std::size_t index_;
  std::size_t square_cols_;
  std::size_t square_bytes_;
  std::byte* scratch_;
};

}  // namespace

void attend_by_products(Queue& queue, Matmul& matmul, const compute::Attention& kernel) {
  for (std::size_t index = 0; index < kernel.shape.heads; ++index) {
    const Head head{queue, matmul, kernel.shape, index, 2};
    const kernels::CausalScores scores = head.score(kernel.qkv, kernel.statistics);
    kernels::causal_softmax(queue, scores);
    head.multiply(head.of_square(scores.probabilities), head.in(kernel.qkv, Part::Value),
                  head.in(kernel.output));
  }
}

void attend_by_products(Queue& queue, Matmul& matmul, const compute::AttentionBackward& kernel) {
  const float scale = score_scale(kernel.shape);
  for (std::size_t index = 0; index < kernel.shape.heads; ++index) {
    const Head head{queue, matmul, kernel.shape, index, 4};
    const kernels::CausalScores scores = head.score(kernel.qkv, kernel.statistics);
    const Tensor d_probabilities = head.square(2, DType::F32);
    const Tensor d_scores = head.square(3, kernel.qkv.type);
    const Matrix d_output = head.in(kernel.d_output);

    head.multiply(d_output, transposed(head.in(kernel.qkv, Part::Value)), head.of_square(d_probabilities));
    kernels::causal_softmax_backward(queue, scores, d_probabilities, d_scores);
    head.multiply(transposed(head.of_square(scores.probabilities)), d_output,
                  head.in(kernel.d_qkv, Part::Value));
    head.multiply(head.of_square(d_scores), head.in(kernel.qkv, Part::Key),
                  head.in(kernel.d_qkv, Part::Query), scale);
    head.multiply(transposed(head.of_square(d_scores)), head.in(kernel.qkv, Part::Query),
                  head.in(kernel.d_qkv, Part::Key), scale);
  }
}

}  // namespace troupe::gpu
