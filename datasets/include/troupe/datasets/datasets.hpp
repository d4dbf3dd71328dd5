#pragma once

#include <troupe/datasets/block.hpp>
#include <troupe/datasets/dataset.hpp>
#include <troupe/datasets/expression.hpp>
#include <troupe/datasets/sequences.hpp>
#include <troupe/datasets/split.hpp>
#include <troupe/datasets/tokens.hpp>
