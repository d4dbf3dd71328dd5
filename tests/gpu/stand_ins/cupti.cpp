// A libcupti for tests: the activity interface, as the kernel tracer uses it. The emulator feeds it.

#include <cupti.h>

#include <cstdint>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

namespace {

/// Every record takes this much of a buffer.
union ActivityRecord {
  CUpti_ActivityKernel9 kernel;
  CUpti_ActivityMemcpy5 copy;
  CUpti_ActivityMemset4 fill;
};

struct Activities {
  std::mutex mutex;
  CUpti_BuffersCallbackRequestFunc request_buffer = nullptr;
  CUpti_BuffersCallbackCompleteFunc return_buffer = nullptr;
  std::set<CUpti_ActivityKind> enabled;
  std::vector<ActivityRecord> undelivered;
};

Activities& activities() {
  static auto* const instance = new Activities;  // The tracer's thread runs on while the process exits.
  return *instance;
}

template <class Record>
Record record_of(CUpti_ActivityKind kind, std::uint64_t start, std::uint64_t end) {
  Record record{};
  record.kind = kind;
  record.start = start;
  record.end = end;
  return record;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

void stand_in_record_activity(const char* name, std::uint64_t start, std::uint64_t end) {
  ActivityRecord record{};
  if (std::string_view{name} == "memcpy") {
    record.copy = record_of<CUpti_ActivityMemcpy5>(CUPTI_ACTIVITY_KIND_MEMCPY, start, end);
  } else if (std::string_view{name} == "memset") {
    record.fill = record_of<CUpti_ActivityMemset4>(CUPTI_ACTIVITY_KIND_MEMSET, start, end);
  } else {
    record.kernel = record_of<CUpti_ActivityKernel9>(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, start, end);
    record.kernel.name = name;
  }
  const std::scoped_lock lock{activities().mutex};
  if (activities().enabled.contains(record.kernel.kind)) activities().undelivered.push_back(record);
}

CUptiResult cuptiGetResultString(CUptiResult /*result*/, const char** text) {
  *text = "a stand-in's failure";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request_buffer,
                                           CUpti_BuffersCallbackCompleteFunc return_buffer) {
  activities().request_buffer = request_buffer;
  activities().return_buffer = return_buffer;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  activities().enabled.insert(kind);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(std::uint32_t /*flags*/) {
  if (activities().request_buffer == nullptr) return CUPTI_ERROR_INVALID_OPERATION;
  std::unique_lock lock{activities().mutex};
  const std::vector<ActivityRecord> records = std::exchange(activities().undelivered, {});
  lock.unlock();
  for (std::size_t next = 0; next < records.size();) {
    std::uint8_t* buffer = nullptr;
    std::size_t size = 0;
    std::size_t most_records = 0;
    activities().request_buffer(&buffer, &size, &most_records);
    std::size_t used = 0;
    for (; next < records.size() && used + sizeof(ActivityRecord) <= size; used += sizeof(ActivityRecord)) {
      *reinterpret_cast<ActivityRecord*>(buffer + used) = records[next++];
    }
    activities().return_buffer(nullptr, 0, buffer, size, used);
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(std::uint8_t* buffer, std::size_t used, CUpti_Activity** record) {
  std::uint8_t* next = *record ? reinterpret_cast<std::uint8_t*>(*record) + sizeof(ActivityRecord) : buffer;
  if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
