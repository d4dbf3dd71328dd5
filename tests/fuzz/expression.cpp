// Instrument: datasets/src/expressions/*.cpp

#include <troupe/datasets/expression.hpp>

#include "expressions/evaluation.hpp"
#include "targets.hpp"

#include <arrow/compute/expression.h>

namespace troupe::fuzz {

void expression(std::string_view input) {
  const arrow::compute::Expression parsed = datasets::parse_expression(input);
  insist(datasets::columns_of(datasets::pack_expression(parsed)).has_value(),
         "its columns are known by name");
}

}  // namespace troupe::fuzz
