include(TroupeArrow)
if(NOT TROUPE_ARROW_FOUND)
  message(FATAL_ERROR "Apache Arrow was not found. Run ${PROJECT_SOURCE_DIR}/scripts/deps, or install Arrow C++ "
                      "with Parquet. For tasks and actors alone, set TROUPE_BUILD_DATASETS to OFF.")
endif()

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
troupe_library(dataset_formats
  src/block.cpp
  src/columns.cpp
  src/formats/cells.cpp
  src/formats/csv.cpp
  src/formats/csv_layout.cpp
  src/formats/dates.cpp
  src/formats/inputs.cpp
  src/formats/json_lines.cpp
  src/formats/json_list.cpp
  src/formats/parquet.cpp
  src/formats/parquet_depth.cpp
  src/formats/paths.cpp
  src/formats/records.cpp
  src/formats/render.cpp
  src/formats/source.cpp
  src/formats/token_file.cpp
  src/formats/transcoder.cpp
  src/formats/writer.cpp
  src/storage/file_system.cpp
  src/take.cpp)
target_include_directories(troupe_dataset_formats PRIVATE src)
target_link_libraries(troupe_dataset_formats
  PUBLIC Troupe::runtime Troupe::dataset_files Arrow::arrow_shared ArrowCompute::arrow_compute_shared
  PRIVATE Parquet::parquet_shared fmt::fmt $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

troupe_library(datasets
  src/batch_reader.cpp
  src/dataset.cpp
  src/dataset_runs.cpp
  src/dealing.cpp
  src/execution/aggregate.cpp
  src/execution/exchange.cpp
  src/execution/exchange_tasks.cpp
  src/execution/execution.cpp
  src/execution/plan.cpp
  src/execution/pool_room.cpp
  src/execution/progress_line.cpp
  src/execution/stages.cpp
  src/execution/task_window.cpp
  src/execution/tasks.cpp
  src/position.cpp
  src/registration.cpp
  src/sequences.cpp
  src/split.cpp
  src/splitter.cpp
  src/stats.cpp
  src/token_tasks.cpp
  src/tokens.cpp)
target_link_libraries(troupe_datasets PUBLIC Troupe::troupe Troupe::dataset_formats PRIVATE fmt::fmt)
target_include_directories(troupe_datasets PRIVATE src)
