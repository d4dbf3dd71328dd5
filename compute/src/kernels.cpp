#include <troupe/compute/kernels.hpp>
#include <troupe/runtime/error.hpp>

#include <string>

namespace troupe::compute {
namespace {

/// Checks one kernel's arguments. Messages are built only on failure, so a check allocates nothing.
class Arguments {
 public:
  explicit Arguments(const char* kernel) : kernel_{kernel} {}

  void require(bool holds, const char* rule) const {
    if (!holds) throw InvalidArgument{std::string{kernel_} + ": " + rule};
  }

  /// The type of a tensor that must be F32 or BF16.
  [[nodiscard]] DType working_type(const char* name, const Tensor& tensor) const {
    if (tensor.type == DType::I32) refuse(name, tensor, "f32 or bf16");
    return tensor.type;
  }

  void matrix(const char* name, const Tensor& tensor, DType type, std::size_t rows, std::size_t cols) const {
    if (tensor.rows != rows || tensor.cols != cols)
      refuse(name, tensor, to_string({nullptr, type, rows, cols}));
    vector(name, tensor, type, rows * cols);
  }

  void vector(const char* name, const Tensor& tensor, DType type, std::size_t size) const {
    if (tensor.type != type || tensor.size() != size || (size != 0 && !tensor.present())) {
      refuse(name, tensor, to_string({nullptr, type, 1, size}));
    }
  }

  void like(const char* name, const Tensor& tensor, const Tensor& model) const {
    matrix(name, tensor, model.type, model.rows, model.cols);
  }

 private:
  [[noreturn]] void refuse(const char* name, const Tensor& tensor, const std::string& wanted) const {
    throw InvalidArgument{std::string{kernel_} + ": " + name + " is " +
                          (tensor.present() ? to_string(tensor) : "missing") + "; it must be " + wanted};
  }

  const char* kernel_;
};

void check_attention(const Arguments& arguments, const AttentionShape& shape, const Tensor& qkv,
                     const Tensor& output, const Tensor& statistics) {
  const DType type = arguments.working_type("qkv", qkv);
  arguments.require(shape.width() > 0, "heads and head_width must be at least 1");
  arguments.matrix("qkv", qkv, type, shape.rows(), 3 * shape.width());
  arguments.matrix("output", output, type, shape.rows(), shape.width());
  arguments.vector("statistics", statistics, DType::F32, shape.rows() * shape.heads);
}

void check_rotation(const Arguments& arguments, const Rotation& rotation, const Tensor& grouped,
                    const Tensor& qkv) {
  const AttentionShape& shape = rotation.shape;
  const DType type = arguments.working_type("qkv", qkv);
  arguments.require(shape.width() > 0 && shape.head_width % 2 == 0,
                    "head_width must be even, and heads above 0");
  arguments.require(rotation.kv_heads > 0 && shape.heads % rotation.kv_heads == 0,
                    "kv_heads must divide heads");
  arguments.vector("positions", rotation.positions, DType::I32, shape.rows());
  arguments.vector("frequencies", rotation.frequencies, DType::F32, shape.head_width / 2);
  arguments.matrix("grouped", grouped, type, shape.rows(), rotation.grouped_width());
  arguments.matrix("qkv", qkv, type, shape.rows(), 3 * shape.width());
}

template <class Kernel>
void check_cache_use(const Arguments& arguments, const Kernel& kernel) {
  const AttentionShape& shape = kernel.shape;
  const KeyValueCache& cache = kernel.cache;
  const DType type = arguments.working_type("qkv", kernel.qkv);
  arguments.require(shape.width() > 0, "heads and head_width must be at least 1");
  arguments.require(cache.heads > 0 && shape.heads % cache.heads == 0, "the cache's heads must divide heads");
  arguments.matrix("qkv", kernel.qkv, type, shape.rows(), 3 * shape.width());
  arguments.vector("positions", kernel.positions, DType::I32, shape.rows());
  arguments.matrix("keys", cache.keys, type, shape.sequences * cache.heads * cache.capacity,
                   shape.head_width);
  arguments.like("values", cache.values, cache.keys);
}

}  // namespace

void check(const Zero& kernel) { Arguments{"Zero"}.like("target", kernel.target, kernel.target); }

void check(const Convert& kernel) {
  const Arguments arguments{"Convert"};
  arguments.vector("input", kernel.input, arguments.working_type("input", kernel.input), kernel.input.size());
  arguments.vector("output", kernel.output, arguments.working_type("output", kernel.output),
                   kernel.input.size());
}

void check(const Add& kernel) {
  const Arguments arguments{"Add"};
  arguments.vector("input", kernel.input, DType::F32, kernel.input.size());
  arguments.vector("total", kernel.total, DType::F32, kernel.input.size());
}

void check(const Sum& kernel) {
  const Arguments arguments{"Sum"};
  arguments.vector("input", kernel.input, DType::F32, kernel.input.size());
  arguments.vector("total", kernel.total, DType::F32, 1);
}

void check(const Embed& kernel) {
  const Arguments arguments{"Embed"};
  const Tensor& output = kernel.output;
  const DType type = arguments.working_type("output", output);
  arguments.vector("tokens", kernel.tokens, DType::I32, output.rows);
  arguments.matrix("token_table", kernel.token_table, type, kernel.token_table.rows, output.cols);
  if (!kernel.positions.present() && !kernel.position_table.present()) return;
  arguments.vector("positions", kernel.positions, DType::I32, output.rows);
  arguments.matrix("position_table", kernel.position_table, type, kernel.position_table.rows, output.cols);
}

void check(const EmbedBackward& kernel) {
  const Arguments arguments{"EmbedBackward"};
  const Tensor& d_output = kernel.d_output;
  arguments.vector("d_output", d_output, arguments.working_type("d_output", d_output), d_output.size());
  arguments.vector("indices", kernel.indices, DType::I32, d_output.rows);
  arguments.matrix("d_table", kernel.d_table, DType::F32, kernel.d_table.rows, d_output.cols);
}

void check(const LayerNorm& kernel) {
  const Arguments arguments{"LayerNorm"};
  const Tensor& input = kernel.input;
  const DType type = arguments.working_type("input", input);
  arguments.require(input.cols > 0, "input needs at least one column");
  arguments.vector("weight", kernel.weight, type, input.cols);
  if (!kernel.rms) arguments.vector("bias", kernel.bias, type, input.cols);
  arguments.require(!kernel.rms || !kernel.bias.present(), "RMSNorm has no bias");
  arguments.like("output", kernel.output, input);
  arguments.vector("statistics", kernel.statistics, DType::F32, 2 * input.rows);
}

void check(const LayerNormBackward& kernel) {
  const Arguments arguments{"LayerNormBackward"};
  const Tensor& input = kernel.input;
  const DType type = arguments.working_type("input", input);
  arguments.require(input.cols > 0, "input needs at least one column");
  arguments.vector("weight", kernel.weight, type, input.cols);
  arguments.vector("statistics", kernel.statistics, DType::F32, 2 * input.rows);
  arguments.like("d_output", kernel.d_output, input);
  if (kernel.d_residual.present()) arguments.like("d_residual", kernel.d_residual, input);
  arguments.like("d_input", kernel.d_input, input);
  arguments.vector("d_weight", kernel.d_weight, DType::F32, input.cols);
  if (!kernel.rms) arguments.vector("d_bias", kernel.d_bias, DType::F32, input.cols);
  arguments.require(!kernel.rms || !kernel.d_bias.present(), "RMSNorm has no bias");
}

void check(const Linear& kernel) {
  const Arguments arguments{"Linear"};
  const DType type = arguments.working_type("input", kernel.input);
  arguments.require(kernel.weight.size() > 0, "weight must not be empty");
  arguments.matrix("weight", kernel.weight, type, kernel.weight.rows, kernel.input.cols);
  arguments.matrix("output", kernel.output, type, kernel.input.rows, kernel.weight.rows);
  if (kernel.bias.present()) arguments.vector("bias", kernel.bias, type, kernel.weight.rows);
  if (kernel.residual.present()) arguments.like("residual", kernel.residual, kernel.output);
  if (kernel.pre_gelu.present()) arguments.like("pre_gelu", kernel.pre_gelu, kernel.output);
  arguments.require(!kernel.residual.present() || !kernel.pre_gelu.present(),
                    "residual and pre_gelu cannot both be given");
}

void check(const LinearBackward& kernel) {
  const Arguments arguments{"LinearBackward"};
  const Tensor& input = kernel.input;
  const std::size_t outputs = kernel.weight.rows;
  const DType type = arguments.working_type("input", input);
  arguments.require(kernel.weight.size() > 0, "weight must not be empty");
  arguments.matrix("weight", kernel.weight, type, outputs, input.cols);
  if (kernel.input_pre_gelu.present()) arguments.like("input_pre_gelu", kernel.input_pre_gelu, input);
  arguments.matrix("d_output", kernel.d_output, type, input.rows, outputs);
  arguments.like("d_input", kernel.d_input, input);
  arguments.matrix("d_weight", kernel.d_weight, DType::F32, outputs, input.cols);
  if (kernel.d_bias.present()) arguments.vector("d_bias", kernel.d_bias, DType::F32, outputs);
}

void check(const Attention& kernel) {
  check_attention(Arguments{"Attention"}, kernel.shape, kernel.qkv, kernel.output, kernel.statistics);
}

void check(const AttentionBackward& kernel) {
  const Arguments arguments{"AttentionBackward"};
  check_attention(arguments, kernel.shape, kernel.qkv, kernel.output, kernel.statistics);
  arguments.like("d_output", kernel.d_output, kernel.output);
  arguments.like("d_qkv", kernel.d_qkv, kernel.qkv);
}

void check(const CrossEntropy& kernel) {
  const Arguments arguments{"CrossEntropy"};
  const Tensor& logits = kernel.logits;
  arguments.vector("logits", logits, arguments.working_type("logits", logits), logits.size());
  arguments.require(kernel.classes > 0 && kernel.classes <= logits.cols,
                    "classes must be from 1 to the number of columns of logits");
  arguments.vector("targets", kernel.targets, DType::I32, logits.rows);
  arguments.vector("losses", kernel.losses, DType::F32, logits.rows);
  if (kernel.d_logits.present()) arguments.like("d_logits", kernel.d_logits, logits);
  if (kernel.row_scales.present()) arguments.vector("row_scales", kernel.row_scales, DType::F32, logits.rows);
}

void check(const AdamW& kernel) {
  const Arguments arguments{"AdamW"};
  const std::size_t size = kernel.weights.size();
  arguments.vector("weights", kernel.weights, DType::F32, size);
  arguments.vector("gradients", kernel.gradients, DType::F32, size);
  arguments.vector("first_moment", kernel.first_moment, DType::F32, size);
  arguments.vector("second_moment", kernel.second_moment, DType::F32, size);
  if (kernel.rounded.present()) arguments.vector("rounded", kernel.rounded, DType::BF16, size);
  arguments.vector("squared_norm", kernel.squared_norm, DType::F32, 1);
  arguments.require(kernel.step >= 1, "step counts from 1");
  arguments.require(kernel.clip_norm > 0, "clip_norm must be above 0");
}

void check(const CopyColumns& kernel) {
  const Arguments arguments{"CopyColumns"};
  const Tensor& input = kernel.input;
  arguments.matrix("output", kernel.output, arguments.working_type("input", input), input.rows,
                   kernel.output.cols);
  arguments.require(kernel.first_input + kernel.count <= input.cols &&
                        kernel.first_output + kernel.count <= kernel.output.cols,
                    "the columns must lie within input and output");
}

void check(const SwiGlu& kernel) {
  const Arguments arguments{"SwiGlu"};
  const Tensor& output = kernel.output;
  arguments.matrix("input", kernel.input, arguments.working_type("output", output), output.rows,
                   2 * output.cols);
}

void check(const SwiGluBackward& kernel) {
  const Arguments arguments{"SwiGluBackward"};
  const Tensor& d_output = kernel.d_output;
  const DType type = arguments.working_type("d_output", d_output);
  arguments.matrix("input", kernel.input, type, d_output.rows, 2 * d_output.cols);
  arguments.like("d_input", kernel.d_input, kernel.input);
}

void check(const Rotate& kernel) {
  check_rotation(Arguments{"Rotate"}, kernel.rotation, kernel.grouped, kernel.qkv);
}

void check(const RotateBackward& kernel) {
  check_rotation(Arguments{"RotateBackward"}, kernel.rotation, kernel.d_grouped, kernel.d_qkv);
}

void check(const FillCache& kernel) { check_cache_use(Arguments{"FillCache"}, kernel); }

void check(const CachedAttention& kernel) {
  const Arguments arguments{"CachedAttention"};
  check_cache_use(arguments, kernel);
  arguments.matrix("output", kernel.output, kernel.qkv.type, kernel.shape.rows(), kernel.shape.width());
}

}  // namespace troupe::compute
