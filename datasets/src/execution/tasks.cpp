#include "execution/tasks.hpp"

#include <troupe/runtime/detail/routine.hpp>

#include "formats/paths.hpp"
#include "formats/source.hpp"
#include "operators/column_steps.hpp"
#include "operators/keys.hpp"
#include "types.hpp"

#include <arrow/compute/api_vector.h>
#include <arrow/datum.h>
#include <fmt/core.h>

#include <malloc.h>

namespace troupe::datasets::detail {
namespace {

TransformMaker maker_named(const Context& context, const std::string& name) {
  const troupe::detail::Routine* routine = troupe::detail::find_routine(context, name);
  if (routine == nullptr) throw Unregistered{name + " was added after serve_if_worker, so workers lack it"};
  return std::any_cast<TransformMaker>(routine->function);
}

/// Each task needs a few vectors of some MiB. By default the heap gives them back to the system, and the next
/// task faults in every page again, which took a fifth of a join's time.
void keep_heap_between_tasks() {
  static const bool is_set =
      mallopt(M_MMAP_THRESHOLD, 16 << 20) == 1 && mallopt(M_TRIM_THRESHOLD, 48 << 20) == 1;
  std::ignore = is_set;
}

void yield_blocks(const Context& context, Yield<TaskOutput>& yield, const std::vector<Batch>& batches,
                  BlockMetadata metadata, std::chrono::steady_clock::time_point since) {
  TaskOutput output;
  for (const Batch& batch : batches) {
    const BlockSize size{batch->num_rows(), output.blocks.emplace_back(batch).size()};
    metadata.rows += size.rows;
    metadata.bytes += size.bytes;
    if (batches.size() > 1) metadata.sizes.push_back(size);
  }
  metadata.node = context.node();
  if (metadata.schema.empty()) metadata.schema = pack_schema(batches[0]->schema());
  metadata.seconds = std::chrono::duration<double>{std::chrono::steady_clock::now() - since}.count();
  yield({.metadata = std::move(metadata)});
  yield(output);
}

}  // namespace

void add_transform(Registry& code, const troupe::detail::CodeKey& key, std::string_view name,
                   TransformMaker make) {
  code.add_routine({std::string{name}, &key, make});
}

std::string transform_name(const Context& context, const troupe::detail::CodeKey& key) {
  if (const troupe::detail::Routine* routine = troupe::detail::find_routine(context, key))
    return routine->name;
  throw Unregistered{
      "register this operator before serve_if_worker, with troupe::datasets::add_function or add_class"};
}

void refuse_arguments() {
  throw TypeMismatch{"the arguments of map_batches are not those that add_class lists"};
}

Batch keep_rows(const Batch& batch, const Column& mask) {
  if (!mask || mask->type_id() != arrow::Type::BOOL || mask->length() != batch->num_rows()) {
    throw InvalidArgument{"a filter must give a boolean for each row of its batch"};
  }
  return must(arrow::compute::Filter(batch, mask)).record_batch();
}

BoundSteps::BoundSteps(Context& context, const std::vector<Step>& steps) {
  load_kernels();
  for (const Step& step : steps)
    steps_.emplace_back(step, maker_named(context, step.function)(context, step.arguments));
}

Batch BoundSteps::operator()(Batch batch) const {
  for (const auto& [step, transform] : steps_) {
    const std::int64_t size = step.batch_size.value_or(batch->num_rows() + 1);
    std::vector<Batch> results;
    for (std::int64_t first = 0; first == 0 || first < batch->num_rows(); first += size) {
      const Batch& result = results.emplace_back(transform(batch->Slice(first, size)));
      if (!result) throw InvalidArgument{step.function + " returned a null batch"};
      must(result->Validate(), step.function + " returned a broken batch");
    }
    batch = concatenate(std::move(results));
  }
  return batch;
}

Emitter::Emitter(Context& context, Yield<TaskOutput>& yield, const Chain& chain)
    : context_{context}, yield_{yield}, chain_{chain}, steps_{context, chain.steps} {
  keep_heap_between_tasks();
}

Emitter::~Emitter() {
  if (was_wide_) release_free_memory();
}

void Emitter::operator()(const Batch& input, BlockMetadata metadata) {
  was_wide_ = input->num_columns() > many_columns;
  metadata.number = {chain_.task, blocks_++};
  if (chain_.sink && metadata.number < chain_.sink->first) return;
  Batch batch = steps_(input);
  if (chain_.sink) {
    batch = widen_to(batch, unpack_schema(chain_.sink->min_schema));
    metadata.files = write_block(context_, *chain_.sink, metadata.number, batch, metadata.warnings);
    metadata.schema = pack_schema(batch->schema());
    batch = no_columns(batch);
  }
  yield_blocks(context_, yield_, {batch}, std::move(metadata), since_);
  since_ = std::chrono::steady_clock::now();
}

void Emitter::store_together(const std::vector<Batch>& batches) {
  yield_blocks(context_, yield_, batches, {}, since_);
}

void read_task(Context& context, Yield<TaskOutput>& yield, const Chain& chain, const FileFragment& fragment,
               const ReadOptions& options, const std::string& min_schema, bool warns) {
  Emitter emit{context, yield, chain};
  std::set<std::string> warnings;
  std::vector<TypeNote> notes;
  read_fragment({fragment, options, unpack_schema(min_schema),
                 [&](const Batch& batch, std::uint64_t skipped) {
                   for (const std::string& name : options.columns) {
                     if (batch->GetColumnByName(name)) continue;
                     throw InvalidArgument{
                         fmt::format("{} has no column \"{}\"; `troupe data schema` lists its columns",
                                     fragment.path, name)};
                   }
                   emit(options.columns.empty() ? batch : select_columns(batch, options.columns),
                        {.skipped_rows = skipped,
                         .schema_read = pack_schema(batch->schema()),
                         .warnings = std::exchange(warnings, {}),
                         .notes = std::exchange(notes, {})});
                 },
                 [&](const std::string& warning) {
                   if (warns) warnings.insert(warning);
                 },
                 [&](const TypeNote& note) { notes.push_back(note); }});
}

void range_task(Context& context, Yield<TaskOutput>& yield, const Chain& chain, std::int64_t first,
                std::int64_t rows) {
  Emitter emit{context, yield, chain};
  emit(batch_of({"id"}, {column_of(row_numbers(first, rows))}, rows));
}

void map_task(Context& context, Yield<TaskOutput>& yield, const Chain& chain, const TaskOutput& input,
              const RowRange& range) {
  Emitter{context, yield, chain}(range.of(input));
}

void fetch_task(const TaskOutput& /*input*/) {}

std::optional<std::string> find_unseen_task(const std::vector<std::string>& paths) {
  return first_unseen(paths);
}

void Mapper::map(Yield<TaskOutput>& yield, const TaskOutput& input, const RowRange& range) {
  const auto since = std::chrono::steady_clock::now();
  yield_blocks(context_, yield, {steps_(range.of(input))}, {}, since);
}

void require_visible(const Context& context, const std::vector<std::string>& paths) {
  if (paths.empty()) return;
  std::vector<std::pair<NodeInfo, Future<std::optional<std::string>>>> looks;
  for (const NodeInfo& node : context.nodes()) {
    if (!node.alive || node.capacity.cpus < 1) continue;
    looks.emplace_back(node, context.call<find_unseen_task>(light_task_on(node.id), paths));
  }
  for (const auto& [node, look] : looks) {
    if (const std::optional<std::string> unseen = look.get()) {
      throw NotFound{
          fmt::format("node {} ({}) cannot see {}", troupe::to_string(node.id), node.host, *unseen)};
    }
  }
}

void require_datasets_added(const Context& context) {
  if (!context.has<map_task>()) {
    throw Unregistered{
        "this program uses datasets, so it must call troupe::datasets::add_to(code) before serve_if_worker"};
  }
}

}  // namespace troupe::datasets::detail
