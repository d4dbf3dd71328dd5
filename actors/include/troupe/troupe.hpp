#pragma once

// Tasks, actors and objects: all that a program needs to use a cluster.

#include <troupe/actors/runtime.hpp>
#include <troupe/runtime/actor.hpp>
#include <troupe/runtime/actor_group.hpp>
#include <troupe/runtime/actor_pool.hpp>
#include <troupe/runtime/array.hpp>
#include <troupe/runtime/async.hpp>
#include <troupe/runtime/blocking.hpp>
#include <troupe/runtime/context.hpp>
#include <troupe/runtime/describe.hpp>
#include <troupe/runtime/durable_map.hpp>
#include <troupe/runtime/durable_state.hpp>
#include <troupe/runtime/error.hpp>
#include <troupe/runtime/future.hpp>
#include <troupe/runtime/promise.hpp>
#include <troupe/runtime/registry.hpp>
#include <troupe/runtime/stream.hpp>
#include <troupe/runtime/timer.hpp>
#include <troupe/runtime/topic.hpp>
