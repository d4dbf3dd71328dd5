// The only file that includes cuDNN's front end, which is very slow to compile.

#include "cudnn.hpp"

#include <troupe/runtime/error.hpp>

#include <cudnn_frontend.h>

#include <limits>
#include <string>
#include <unordered_map>
#include <utility>

#include "errors.hpp"
#include "libraries.hpp"

/// The front end finds each function of cuDNN through this.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace troupe::gpu {
namespace {

namespace fe = cudnn_frontend;
using Graph = fe::graph::Graph;
using Attributes = fe::graph::Tensor_attributes;

/// Names the tensors of a graph.
enum Uid : std::int64_t {
  Query = 1,
  Key,
  Value,
  Output,
  Statistics,
  DOutput,
  DQuery,
  DKey,
  DValue,
  QueryLengths,
  KeyLengths,
  QueryOffsets,
  KeyOffsets,
  ValueOffsets,
  OutputOffsets,
  StatisticsOffsets,
  KeyTable,
  ValueTable,
};

const SharedLibrary& cudnn_library() {
  static const SharedLibrary library = [] {
    SharedLibrary opened = open_nvidia_library("cudnn", CUDNN_MAJOR);
    fe::cudnn_dlhandle = opened.native_handle();
    // cuDNN compiles attention with NVRTC, and the front end calls the shared runtime. Both ask the
    // loader for them by name, which succeeds wherever they are once they have been loaded.
    std::ignore = open_nvidia_library("nvrtc", CUDART_VERSION / 1000);
    std::ignore = open_nvidia_library("cudart", CUDART_VERSION / 1000);
    return opened;
  }();
  return library;
}

void check_cudnn(cudnnStatus_t status, const std::string& action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw_library_failure("cuDNN cannot " + action + ": " + fe::detail::get_error_string(status));
}

std::shared_ptr<Attributes> add_list(Graph& graph, std::int64_t uid, fe::DataType_t type, std::int64_t size) {
  return graph.tensor(
      Attributes{}.set_uid(uid).set_data_type(type).set_dim({size, 1, 1, 1}).set_stride({1, 1, 1, 1}));
}

/// Adds the tensors and the one node of a shape to a graph.
class AttentionGraphWriter {
 public:
  AttentionGraphWriter(Graph& graph, const FusedShape& shape) : graph_{graph}, shape_{shape} {}

  void write_forward() const {
    auto options = masked<fe::graph::SDPA_attributes>();
    options.set_generate_stats(true);
    const auto [attended, statistics] = graph_.sdpa(input(Query), input(Key), input(Value), options);
    lay_out(attended->set_output(true), Output);
    lay_out(statistics->set_output(true), Statistics);
  }

  void write_backward() const {
    auto options = masked<fe::graph::SDPA_backward_attributes>();
    options.set_deterministic_algorithm(true);
    const auto [d_query, d_key, d_value] = graph_.sdpa_backward(
        input(Query), input(Key), input(Value), input(Output), input(DOutput), input(Statistics), options);
    lay_out(d_query->set_output(true), DQuery);
    lay_out(d_key->set_output(true), DKey);
    lay_out(d_value->set_output(true), DValue);
  }

 private:
  template <class Options>
  [[nodiscard]] Options masked() const {
    Options options;
    options.set_causal_mask(true).set_attn_scale(shape_.scale);
    // cuDNN keeps a key if its position plus this bound is greater than the query's.
    if (shape_.window != 0) options.set_diagonal_band_left_bound(static_cast<int>(shape_.window));
    if (shape_.layout != FusedLayout::Dense) {
      options.set_padding_mask(true)
          .set_seq_len_q(add_list(graph_, QueryLengths, fe::DataType_t::INT32, shape_.sequences))
          .set_seq_len_kv(add_list(graph_, KeyLengths, fe::DataType_t::INT32, shape_.sequences));
    }
    return options;
  }

  [[nodiscard]] std::shared_ptr<Attributes> input(Uid uid) const {
    Attributes tensor;
    lay_out(tensor, uid);
    return graph_.tensor(tensor);
  }

  void lay_out(Attributes& tensor, Uid uid) const {
    const bool is_shared = uid == Key || uid == Value || uid == DKey || uid == DValue;
    FusedShape::Strides strides =
        uid == Output || uid == DOutput ? shape_.output_strides : shape_.qkv_strides;
    if (uid == Statistics) strides = shape_.statistics_strides;
    tensor.set_uid(uid)
        .set_data_type(uid == Statistics ? fe::DataType_t::FLOAT : fe::DataType_t::BFLOAT16)
        .set_dim({shape_.sequences, is_shared ? shape_.key_heads : shape_.query_heads, shape_.length,
                  uid == Statistics ? 1 : shape_.width})
        .set_stride({strides.begin(), strides.end()});
    if (shape_.layout == FusedLayout::Ragged) {
      tensor.set_ragged_offset(
          add_list(graph_, QueryOffsets + (uid - Query), fe::DataType_t::INT64, shape_.sequences + 1));
    }
  }

  Graph& graph_;
  const FusedShape& shape_;
};

/// Likewise for a paged shape.
class PagedGraphWriter {
 public:
  PagedGraphWriter(Graph& graph, const PagedShape& shape) : graph_{graph}, shape_{shape} {}

  void write() const {
    fe::graph::SDPA_attributes options;
    options.set_generate_stats(false)
        .set_attn_scale(shape_.scale)
        .set_padding_mask(true)
        .set_seq_len_q(add_list(graph_, QueryLengths, fe::DataType_t::INT32, shape_.sequences))
        .set_seq_len_kv(add_list(graph_, KeyLengths, fe::DataType_t::INT32, shape_.sequences))
        .set_paged_attention_k_table(table(KeyTable))
        .set_paged_attention_v_table(table(ValueTable))
        .set_paged_attention_max_seq_len_kv(static_cast<int>(shape_.table_cols * shape_.page_tokens));
    // A lone query sees every key, and up to 9.9 cuDNN refuses it a causal mask.
    if (shape_.is_ragged() || shape_.window != 0) options.set_causal_mask_bottom_right(true);
    if (shape_.window != 0) options.set_diagonal_band_left_bound(static_cast<int>(shape_.window));

    Attributes queries;
    lay_out_rows(queries, Query, QueryOffsets, shape_.query_row_stride);
    const auto attended = graph_.sdpa(graph_.tensor(queries), pages(Key), pages(Value), options)[0];
    lay_out_rows(attended->set_output(true), Output, OutputOffsets, shape_.query_heads * shape_.width);
  }

 private:
  void lay_out_rows(Attributes& tensor, Uid uid, Uid offsets, std::int64_t row_stride) const {
    tensor.set_uid(uid)
        .set_data_type(fe::DataType_t::BFLOAT16)
        .set_dim({shape_.sequences, shape_.query_heads, shape_.most_queries, shape_.width})
        .set_stride({shape_.most_queries * row_stride, shape_.width, row_stride, 1});
    if (shape_.is_ragged())
      tensor.set_ragged_offset(add_list(graph_, offsets, fe::DataType_t::INT64, shape_.sequences + 1));
  }

  [[nodiscard]] std::shared_ptr<Attributes> pages(Uid uid) const {
    const std::int64_t token_stride = shape_.key_heads * shape_.width;
    return graph_.tensor(Attributes{}
                             .set_uid(uid)
                             .set_data_type(fe::DataType_t::BFLOAT16)
                             .set_dim({shape_.pages, shape_.key_heads, shape_.page_tokens, shape_.width})
                             .set_stride({shape_.page_tokens * token_stride, shape_.width, token_stride, 1}));
  }

  [[nodiscard]] std::shared_ptr<Attributes> table(Uid uid) const {
    return graph_.tensor(Attributes{}
                             .set_uid(uid)
                             .set_data_type(fe::DataType_t::INT32)
                             .set_dim({shape_.sequences, 1, shape_.table_cols, 1})
                             .set_stride({shape_.table_cols, shape_.table_cols, 1, 1}));
  }

  Graph& graph_;
  const PagedShape& shape_;
};

void set_types_and_gpu(Graph& graph, Version compute_capability) {
  graph.set_io_data_type(fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT)
      .set_sm_version(10 * compute_capability.major + compute_capability.minor);
}

void describe_attention(Graph& graph, const PagedShape& shape, Version compute_capability) {
  set_types_and_gpu(graph, compute_capability);
  PagedGraphWriter{graph, shape}.write();
}

void describe_attention(Graph& graph, const FusedShape& shape, Version compute_capability) {
  constexpr std::size_t first_with_ragged_statistics = 90600;
  if (shape.layout == FusedLayout::Ragged && fe::detail::get_backend_version() < first_with_ragged_statistics)
    throw Unsupported{"they need cuDNN 9.6"};
  set_types_and_gpu(graph, compute_capability);
  const AttentionGraphWriter writer{graph, shape};
  if (shape.backward) {
    writer.write_backward();
  } else {
    writer.write_forward();
  }
}

void require_support(fe::error_t status) {
  if (status.is_good()) return;
  const std::string message = status.get_message();
  throw Unsupported{message.substr(0, message.find('\n'))};  // The rest is a dump of each engine's settings.
}

/// With a null handle, the graph must have device properties.
void choose_engine(Graph& graph, cudnnHandle_t handle,
                   std::int64_t most_workspace_bytes = std::numeric_limits<std::int64_t>::max()) {
  require_support(graph.validate());
  require_support(handle ? graph.build_operation_graph(handle) : graph.build_operation_graph());
  require_support(graph.create_execution_plans({fe::HeurMode_t::A}));
  graph.deselect_workspace_greater_than(most_workspace_bytes);
  require_support(graph.check_support());
}

using Addresses = std::unordered_map<std::int64_t, void*>;

class CompiledGraph {
 public:
  template <class Shape>
  CompiledGraph(Queue& queue, cudnnHandle_t handle, const Shape& shape, Version compute_capability)
      : queue_{queue}, handle_{handle} {
    describe_attention(graph_, shape, compute_capability);
    choose_engine(graph_, handle);
    require_support(graph_.build_plans());
    require_support(graph_.get_workspace_size(workspace_bytes_));
  }

  void execute(Addresses& addresses) {
    fe::error_t status = graph_.execute(handle_, addresses, queue_.scratch().take(workspace_bytes_));
    if (status.is_bad()) throw_library_failure("cuDNN cannot run attention: " + status.get_message());
  }

 private:
  Queue& queue_;
  cudnnHandle_t handle_;
  Graph graph_;
  std::int64_t workspace_bytes_ = 0;
};

class CudnnPlan final : public FusedPlan {
 public:
  CudnnPlan(Queue& queue, cudnnHandle_t handle, const FusedShape& shape, Version compute_capability)
      : graph_{queue, handle, shape, compute_capability}, backward_{shape.backward}, layout_{shape.layout} {}

  void run(const FusedTensors& tensors) override {
    for (int part = 0; part < 3; ++part) {
      addresses_[Query + part] = tensors.qkv.at(part);
      if (backward_) addresses_[DQuery + part] = tensors.d_qkv.at(part);
    }
    addresses_[Output] = tensors.output;
    addresses_[Statistics] = tensors.statistics;
    if (backward_) addresses_[DOutput] = tensors.d_output;
    if (layout_ != FusedLayout::Dense) addresses_[QueryLengths] = addresses_[KeyLengths] = tensors.lengths;
    if (layout_ == FusedLayout::Ragged) {
      for (const Uid uid : {QueryOffsets, KeyOffsets, ValueOffsets}) addresses_[uid] = tensors.offsets.qkv;
      addresses_[OutputOffsets] = tensors.offsets.output;
      addresses_[StatisticsOffsets] = tensors.offsets.statistics;
    }
    graph_.execute(addresses_);
  }

 private:
  CompiledGraph graph_;
  bool backward_;
  FusedLayout layout_;
  Addresses addresses_;
};

class CudnnPagedPlan final : public PagedPlan {
 public:
  CudnnPagedPlan(Queue& queue, cudnnHandle_t handle, const PagedShape& shape, Version compute_capability)
      : graph_{queue, handle, shape, compute_capability}, is_ragged_{shape.is_ragged()} {}

  void run(const PagedTensors& tensors) override {
    addresses_[Query] = tensors.queries;
    addresses_[Key] = tensors.keys;
    addresses_[Value] = tensors.values;
    addresses_[Output] = tensors.output;
    addresses_[KeyTable] = addresses_[ValueTable] = tensors.lists.table;
    addresses_[QueryLengths] = tensors.lists.query_lengths;
    addresses_[KeyLengths] = tensors.lists.key_lengths;
    if (is_ragged_) {
      addresses_[QueryOffsets] = tensors.lists.query_offsets;
      addresses_[OutputOffsets] = tensors.lists.output_offsets;
    }
    graph_.execute(addresses_);
  }

 private:
  CompiledGraph graph_;
  bool is_ragged_;
  Addresses addresses_;
};

class CudnnAttention final : public FusedAttention {
 public:
  CudnnAttention(Queue& queue, Version compute_capability)
      : queue_{queue}, compute_capability_{compute_capability} {
    cudnnHandle_t handle = nullptr;
    check_cudnn(fe::detail::create_handle(&handle), "start");
    handle_.reset(handle);
    check_cudnn(fe::detail::set_stream(handle, queue.stream()), "take a stream");
  }

  std::unique_ptr<FusedPlan> plan(const FusedShape& shape) override {
    return std::make_unique<CudnnPlan>(queue_, handle_.get(), shape, compute_capability_);
  }

  std::unique_ptr<PagedPlan> plan(const PagedShape& shape) override {
    return std::make_unique<CudnnPagedPlan>(queue_, handle_.get(), shape, compute_capability_);
  }

 private:
  Queue& queue_;
  Version compute_capability_;
  std::unique_ptr<cudnnContext, cudnnStatus_t (*)(cudnnHandle_t)> handle_{nullptr,
                                                                          fe::detail::destroy_handle};
};

template <class Shape>
void rehearse_shape(const Shape& shape, Version compute_capability, std::string_view properties,
                    std::size_t most_workspace_bytes) {
  cudnn_library();
  const auto gpu = std::make_shared<fe::DeviceProperties>();
  if (fe::error_t status = gpu->deserialize({properties.begin(), properties.end()}); status.is_bad()) {
    throw InvalidArgument{"cuDNN cannot read the GPU's properties: " + status.get_message()};
  }
  Graph graph;
  graph.set_device_properties(gpu);
  describe_attention(graph, shape, compute_capability);
  choose_engine(graph, nullptr, static_cast<std::int64_t>(most_workspace_bytes));
}

}  // namespace

LibraryUse describe_cudnn() {
  LibraryUse use{.name = "cuDNN", .built = Version::of_library(CUDNN_VERSION), .without_it = without_cudnn};
  try {
    use.loaded =
        Version::of_library(static_cast<int>(TROUPE_FUNCTION_OF(cudnn_library(), cudnnGetVersion)()));
    use.location = cudnn_library().path();
  } catch (const NotFound& error) {
    use.location = error.what();
  }
  return use;
}

std::unique_ptr<FusedAttention> make_fused_attention(Queue& queue, Version compute_capability) {
  if (!describe_cudnn().loaded) return nullptr;
  return std::make_unique<CudnnAttention>(queue, compute_capability);
}

void rehearse_fused_attention(const FusedShape& shape, Version compute_capability,
                              std::string_view properties, std::size_t most_workspace_bytes) {
  rehearse_shape(shape, compute_capability, properties, most_workspace_bytes);
}

void rehearse_fused_attention(const PagedShape& shape, Version compute_capability,
                              std::string_view properties, std::size_t most_workspace_bytes) {
  rehearse_shape(shape, compute_capability, properties, most_workspace_bytes);
}

}  // namespace troupe::gpu
