#include "storage/object_store.hpp"

#include <troupe/runtime/error.hpp>

#include "storage/s3_client.hpp"
#include "storage/s3_streams.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <thread>

namespace troupe::datasets {

struct SteadyObjects::Knowledge {
  std::thread::id thread = std::this_thread::get_id();
  std::string only;  ///< The one URI that the promise is for, or empty.
  std::map<std::string, std::optional<ObjectInfo>> found;
  std::set<std::string> listed;  ///< Folders of which `found` has every entry.
  std::shared_ptr<s3::Object> last_opened;
};

namespace {

/// The SteadyObjects that are alive. They are not a thread's own stack, since tasks take turns on a thread.
class SteadyScopes {
 public:
  static SteadyScopes& all() {
    static SteadyScopes scopes;
    return scopes;
  }

  void add(std::shared_ptr<SteadyObjects::Knowledge> known) {
    const std::lock_guard lock{mutex_};
    alive_.push_back(std::move(known));
  }

  void remove(const std::shared_ptr<SteadyObjects::Knowledge>& known) {
    const std::lock_guard lock{mutex_};
    std::erase(alive_, known);
  }

  /// Without a promise for this URI, the result knows nothing and is forgotten after use.
  std::shared_ptr<SteadyObjects::Knowledge> about(const std::string& uri) {
    const std::lock_guard lock{mutex_};
    const auto scope = std::ranges::find_if(alive_, [&](const auto& known) {
      return known->thread == std::this_thread::get_id() && (known->only.empty() || known->only == uri);
    });
    return scope == alive_.end() ? std::make_shared<SteadyObjects::Knowledge>() : *scope;
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<SteadyObjects::Knowledge>> alive_;
};

ObjectInfo object_info_of(const arrow::fs::FileInfo& info) {
  return {info.base_name(), info.IsDirectory(), info.IsFile() ? static_cast<std::uint64_t>(info.size()) : 0};
}

/// Some tools mark a folder with an empty object of its name. Any other such pair would hide data.
void merge_namesakes(std::vector<ObjectInfo>& entries, const std::string& folder) {
  std::ranges::sort(entries, {}, [](const ObjectInfo& entry) {
    return std::pair{std::string_view{entry.name}, !entry.is_folder};
  });
  const auto repeats = std::ranges::unique(entries, [&](const ObjectInfo& first, const ObjectInfo& second) {
    if (first.name != second.name) return false;
    if (first.size + second.size == 0) return true;
    throw InvalidData{fmt::format("{}/{} is both an object and a folder; rename one", folder, first.name)};
  });
  entries.erase(repeats.begin(), repeats.end());
}

ObjectInfo existing_file(const std::string& uri) {
  const std::optional<ObjectInfo> info = find_object(uri);
  if (!info) throw NotFound{uri + " does not exist"};
  if (info->is_folder) throw InvalidArgument{uri + " is a folder, not a file"};
  return *info;
}

}  // namespace

SteadyObjects::SteadyObjects() : known_{std::make_shared<Knowledge>()} { SteadyScopes::all().add(known_); }

SteadyObjects::SteadyObjects(const std::string& path) {
  if (!is_remote(path)) return;
  known_ = std::make_shared<Knowledge>(Knowledge{.only = path});
  SteadyScopes::all().add(known_);
}

SteadyObjects::~SteadyObjects() {
  if (known_) SteadyScopes::all().remove(known_);
}

std::optional<ObjectInfo> find_object(const std::string& uri) {
  const std::string normal = normal_uri(uri);
  const auto known = SteadyScopes::all().about(normal);
  if (const auto found = known->found.find(normal); found != known->found.end()) return found->second;
  if (known->listed.contains(normal.substr(0, normal.rfind('/')))) return std::nullopt;
  const arrow::fs::FileInfo info = s3::value_of(s3::client().GetFileInfo(s3::key_of(normal)), uri);
  if (info.type() != arrow::fs::FileType::NotFound) return known->found[normal] = object_info_of(info);
  s3::require_bucket(uri);
  return known->found[normal] = std::nullopt;
}

std::vector<ObjectInfo> list_objects(const std::string& folder) {
  const std::string normal = normal_uri(folder);
  arrow::fs::FileSelector selector;
  selector.base_dir = s3::key_of(normal);
  selector.allow_not_found = true;
  const arrow::fs::FileInfoVector infos = s3::value_of(s3::client().GetFileInfo(selector), folder);
  if (infos.empty()) s3::require_bucket(folder);
  std::vector<ObjectInfo> entries;
  entries.reserve(infos.size());
  for (const arrow::fs::FileInfo& info : infos) {
    if (info.dir_name() != selector.base_dir)
      throw InvalidData{normal + " holds a key with two slashes in a row, which cannot be read"};
    entries.push_back(object_info_of(info));
  }
  merge_namesakes(entries, normal);
  const auto known = SteadyScopes::all().about(normal);
  for (const ObjectInfo& entry : entries) known->found[fmt::format("{}/{}", normal, entry.name)] = entry;
  known->listed.insert(normal);
  return entries;
}

void remove_objects(const std::string& uri) {
  const std::string key = s3::key_of(uri);
  if (key.find('/') == std::string::npos)
    throw InvalidArgument{uri + " is a whole bucket, so it is not removed"};
  const std::optional<ObjectInfo> info = find_object(uri);
  if (!info) return;
  const arrow::Status removed = info->is_folder ? s3::client().DeleteDir(key) : s3::client().DeleteFile(key);
  s3::require_ok(s3::explained(removed, uri), uri);
}

struct ObjectWriter::Upload {
  std::string uri;
  std::shared_ptr<arrow::io::OutputStream> stream;
};

ObjectWriter::ObjectWriter(const std::string& uri)
    : upload_{std::make_unique<Upload>(Upload{uri, s3::start_upload(uri)})} {}

ObjectWriter::~ObjectWriter() = default;

void ObjectWriter::write(std::span<const std::byte> bytes) {
  s3::require_ok(upload_->stream->Write(bytes.data(), std::ssize(bytes)), upload_->uri);
}

void ObjectWriter::commit() { s3::require_ok(upload_->stream->Close(), upload_->uri); }

PathKind kind_of_object(const std::string& uri) {
  const std::optional<ObjectInfo> info = find_object(uri);
  if (!info) return PathKind::Missing;
  return info->is_folder ? PathKind::Folder : PathKind::File;
}

std::vector<std::string> names_of_objects(const std::string& folder) {
  const std::vector<ObjectInfo> entries = list_objects(folder);
  std::vector<std::string> names(entries.size());
  std::ranges::transform(entries, names.begin(), &ObjectInfo::name);
  return names;
}

std::string stamp_of_object(const std::string& uri) {
  std::string stamp = s3::value_of(s3::stamp_of(uri), uri);
  if (!stamp.empty()) return stamp;
  s3::require_bucket(uri);
  throw NotFound{uri + " does not exist"};
}

std::shared_ptr<arrow::io::RandomAccessFile> open_object(const std::string& uri) {
  const auto known = SteadyScopes::all().about(uri);
  if (!known->last_opened || known->last_opened->uri() != uri)
    known->last_opened =
        std::make_shared<s3::Object>(uri, static_cast<std::int64_t>(existing_file(uri).size));
  return s3::reader_of(known->last_opened);
}

RemoteInput::RemoteInput(const std::string& uri) : uri_{uri}, file_{open_object(uri)} {}

std::uint64_t RemoteInput::size() const {
  return static_cast<std::uint64_t>(s3::value_of(file_->GetSize(), uri_));
}

void RemoteInput::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  const auto position = static_cast<std::int64_t>(offset);
  s3::require_ok(file_->ReadAt(position, std::ssize(bytes), false, bytes.data()).status(), uri_);
}

}  // namespace troupe::datasets
