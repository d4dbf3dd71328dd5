#pragma once

#include <troupe/runtime/future.hpp>

namespace troupe {

namespace detail {
void spill(const ObjectRef& object);
}

/// Asks the object store that holds a value to move it to disk as soon as nobody reads it, rather than when
/// the store is full. Readers do not notice. Never blocks, and does nothing for a value that has no
/// `location()`. If the disk is full, the value stays in memory.
template <class T>
void spill(const Future<T>& value) {
  detail::spill(value.object());
}

}  // namespace troupe
