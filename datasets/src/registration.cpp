#include "columns.hpp"
#include "execution/exchange_tasks.hpp"
#include "operators/aggregate.hpp"
#include "operators/column_steps.hpp"
#include "splitter.hpp"
#include "token_tasks.hpp"

namespace troupe::datasets {

void add_to(Registry& code) {
  using detail::Mapper;
  using detail::Splitter;
  add_token_tasks(code);
  code.add<detail::read_task>("troupe.datasets.read")
      .add<detail::range_task>("troupe.datasets.range")
      .add<detail::map_task>("troupe.datasets.map")
      .add<detail::fetch_task>("troupe.datasets.fetch")
      .add<detail::look_task>("troupe.datasets.look")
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
  detail::add_transform("troupe.datasets.select", &detail::bind_function<select_columns>);
  detail::add_transform("troupe.datasets.filter", &detail::bind_function<detail::rows_where>);
  detail::add_transform("troupe.datasets.with_column", &detail::bind_function<detail::set_column>);
  detail::add_transform("troupe.datasets.rename", &detail::bind_function<detail::rename_columns>);
  detail::add_transform("troupe.datasets.drop", &detail::bind_function<detail::drop_columns>);
  detail::add_transform("troupe.datasets.draw", &detail::bind_function<detail::rows_drawn>);
  detail::add_transform("troupe.datasets.count", &detail::bind_function<detail::no_columns>);
  detail::add_transform("troupe.datasets.aggregate", &detail::bind_function<detail::aggregate_partly>);
}

}  // namespace troupe::datasets
