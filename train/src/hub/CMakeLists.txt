find_library(CURL_LIBRARY curl REQUIRED)

target_sources(troupe_train_local PRIVATE
  blob_download.cpp
  blob_lock.cpp
  checksum.cpp
  http.cpp
  hub_client.cpp
  listener.cpp
  model_cache.cpp
  names.cpp
  settings.cpp
  snapshot.cpp
  wanted_files.cpp)
target_link_libraries(troupe_train_local PRIVATE "${CURL_LIBRARY}")
