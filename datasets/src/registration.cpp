#include "columns.hpp"
#include "execution/exchange_tasks.hpp"
#include "operators/aggregate.hpp"
#include "operators/column_steps.hpp"
#include "splitter.hpp"
#include "token_tasks.hpp"

namespace troupe::datasets {
namespace {

template <auto... Functions>
void add_built_in_steps(Registry& code) {
  (detail::add_transform(code, troupe::detail::code_key<Functions>, detail::built_in_name<Functions>(),
                         &detail::bind_function<Functions>),
   ...);
}

}  // namespace

void add_to(Registry& code) {
  using detail::Mapper;
  using detail::Splitter;
  add_token_tasks(code);
  code.add<detail::read_task>("troupe.datasets.read")
      .add<detail::range_task>("troupe.datasets.range")
      .add<detail::map_task>("troupe.datasets.map")
      .add<detail::fetch_task>("troupe.datasets.fetch")
      .add<detail::find_unseen_task>("troupe.datasets.look")
      .add<detail::sample_task>("troupe.datasets.sample")
      .add<detail::scatter_task>("troupe.datasets.scatter")
      .add<detail::gather_task>("troupe.datasets.gather")
      .add<detail::join_task>("troupe.datasets.join");
  code.add_actor<Mapper, std::vector<detail::Step>>("troupe.datasets.Mapper").add<&Mapper::map>("map");
  code.add_actor<Splitter, detail::SplitSetup>("troupe.datasets.Splitter")
      .add<&Splitter::join>("join")
      .add<&Splitter::read>("read")
      .add<&Splitter::leave>("leave")
      .add<&Splitter::rebuild>("rebuild")
      .add<&Splitter::stats>("stats");
  add_built_in_steps<select_columns, detail::rows_where, detail::set_column, detail::rename_columns,
                     detail::drop_columns, detail::rows_drawn, detail::no_columns, detail::aggregate_partly>(
      code);
}

}  // namespace troupe::datasets
