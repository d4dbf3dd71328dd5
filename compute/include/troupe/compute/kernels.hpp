#pragma once

// The headers of ops/ that `Device` has methods for. op.hpp gives the rules that all ops follow.

#include <troupe/compute/ops/activations.hpp>
#include <troupe/compute/ops/adamw.hpp>
#include <troupe/compute/ops/attention.hpp>
#include <troupe/compute/ops/cache.hpp>
#include <troupe/compute/ops/cross_entropy.hpp>
#include <troupe/compute/ops/elementwise.hpp>
#include <troupe/compute/ops/embedding.hpp>
#include <troupe/compute/ops/layer_norm.hpp>
#include <troupe/compute/ops/linear.hpp>
#include <troupe/compute/ops/rotary.hpp>
#include <troupe/compute/ops/sums.hpp>
