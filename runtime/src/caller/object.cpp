#include "caller/object.hpp"

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

#include "protocol/device_messages.hpp"

namespace troupe::detail {
namespace {

/// The deleter of a failure that expects a reader.
struct UnreadCheck {
  std::weak_ptr<ObjectHome> home;
  bool was_read = false;

  void operator()(const Failure* failure) const {
    const std::unique_ptr<const Failure> owned{failure};
    // Do not warn during stack unwinding: the program is handling an error already.
    if (was_read || std::uncaught_exceptions() > 0) return;
    if (const auto alive = home.lock()) alive->note_unread(failure->without_exception().message);
  }
};

}  // namespace

const Failure& mark_read(const std::shared_ptr<const Failure>& failure) {
  if (auto* check = std::get_deleter<UnreadCheck>(failure)) check->was_read = true;
  return *failure;
}

std::shared_ptr<const Failure> ObjectHome::expect_reader(Failure failure) {
  const bool is_expected = failure.code == ErrorCode::Cancelled || failure.code == ErrorCode::Disconnected;
  return {new Failure{std::move(failure)}, UnreadCheck{weak_from_this(), is_expected}};
}

Payload Payload::of(Encodable value) {
  std::array<char, 1024> room;  // NOLINT(*-member-init): only what is written is read.
  ValueWriter writer{room};
  value.write_to(writer);
  Payload payload{.references = writer.take_references()};
  if (writer.size() <= room.size()) {
    payload.bytes.assign(room.data(), writer.size());
  } else {
    payload.bytes.resize(writer.size());
    ValueWriter second_pass{payload.bytes};
    value.write_to(second_pass);
  }
  return payload;
}

bool Payload::has_device_arrays() const {
  return std::ranges::any_of(references,
                             [](const ObjectRef& object) { return DeviceArrayId::is_one(object->id); });
}

ObjectHome& ObjectHome::of(const ObjectRef& object) {
  if (!object) throw InvalidArgument{"an empty Future, Stream or Actor was used"};
  return *object->home;
}

void ObjectHome::check_own(const ObjectRef& object) const {
  const ObjectHome& home = of(object);
  if (&home == this) return;
  if (home.first_ == first_)
    throw Disconnected{"a Future or Actor from before the cluster was lost cannot be used"};
  throw InvalidArgument{"a Future or Actor of one Runtime was passed to another"};
}

void ObjectHome::note_end(ReleasedObject released) {
  const std::lock_guard lock{mutex_};
  if (stopped_) return;
  notes_.objects.push_back(std::move(released));
  has_notes_.store(true);
  on_note();
}

void ObjectHome::note_unpin(BlockId block) {
  const std::lock_guard lock{mutex_};
  if (stopped_) return;
  notes_.pins.push_back(block);
  has_notes_.store(true);
  on_note();
}

void ObjectHome::note_unread(std::string failure) {
  const std::lock_guard lock{mutex_};
  if (stopped_) return;
  notes_.unread_failures.push_back(std::move(failure));
  has_notes_.store(true);
  on_note();
}

ObjectHome::Notes ObjectHome::take_notes() {
  const std::lock_guard lock{mutex_};
  has_notes_.store(false);
  return std::exchange(notes_, {});
}

void ObjectHome::stop_noting() {
  {
    const std::lock_guard lock{mutex_};
    stopped_ = true;
  }
  take_notes();
}

Object::~Object() {
  // Handing over what this holds also keeps a long chain of objects from unwinding recursively.
  if (listed || role != Role::Value || value.block || recipe || !value.references.empty()) {
    home->note_end({id, role, listed, std::move(value), std::move(recipe)});
  }
}

}  // namespace troupe::detail
