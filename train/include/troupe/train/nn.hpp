#pragma once

// Models made of modules. docs/modules.md shows how to write and train one.

#include <troupe/runtime/error.hpp>
#include <troupe/train/nn/modules.hpp>
#include <troupe/train/nn/ops.hpp>
#include <troupe/train/nn/program.hpp>
