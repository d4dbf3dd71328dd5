# Finding and decoding files, here or in an object store. It needs no cluster.
troupe_library(dataset_files
  src/files.cpp
  src/storage/object_store.cpp
  src/storage/s3_client.cpp
  src/storage/s3_streams.cpp
  src/text.cpp)
target_include_directories(troupe_dataset_files PRIVATE src)
target_link_libraries(troupe_dataset_files PUBLIC Troupe::errors PRIVATE Arrow::arrow_shared fmt::fmt)

find_package(nlohmann_json REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
file(GLOB format_sources CONFIGURE_DEPENDS src/expressions/*.cpp src/formats/*.cpp)
troupe_library(dataset_formats
  ${format_sources} src/block.cpp src/columns.cpp src/split_rows.cpp src/storage/file_system.cpp src/take.cpp src/types.cpp src/widening.cpp)
target_include_directories(troupe_dataset_formats SYSTEM PRIVATE "${RAPIDJSON_INCLUDE_DIR}")
target_include_directories(troupe_dataset_formats PRIVATE src)
target_link_libraries(troupe_dataset_formats
  PUBLIC Troupe::runtime Troupe::dataset_files Arrow::arrow_shared ArrowCompute::arrow_compute_shared
  PRIVATE Parquet::parquet_shared fmt::fmt $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

file(GLOB engine_sources CONFIGURE_DEPENDS src/execution/*.cpp src/operators/*.cpp src/output/*.cpp)
troupe_library(datasets
  ${engine_sources}
  src/batch_reader.cpp
  src/dataset.cpp
  src/dataset_runs.cpp
  src/dealing.cpp
  src/position.cpp
  src/registration.cpp
  src/sequences.cpp
  src/split.cpp
  src/splitter.cpp
  src/stats.cpp
  src/token_tasks.cpp
  src/tokens.cpp)
target_link_libraries(troupe_datasets
  PUBLIC Troupe::troupe Troupe::dataset_formats
  PRIVATE ArrowAcero::arrow_acero_shared fmt::fmt $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_include_directories(troupe_datasets PRIVATE src)

# The loops over rows gain from vector code, which -O2 leaves out.
target_compile_options(troupe_datasets PRIVATE $<$<CONFIG:Release>:-O3>)
