spillway_test(text LINK spillway_text spillway_model NEEDS storage-mmap)
target_sources(test-text PRIVATE ${PROJECT_SOURCE_DIR}/core/engine/vocabulary_reader.cpp)
target_include_directories(test-text PRIVATE ${PROJECT_SOURCE_DIR}/core)
