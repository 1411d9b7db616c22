include(../support/pytest.cmake)
spillway_pytest(grammar)

add_library(grammar_vocabularies STATIC ../text/vocabularies.cpp)
target_include_directories(grammar_vocabularies PUBLIC ../text)
target_link_libraries(grammar_vocabularies
  PUBLIC spillway_grammar spillway_support PRIVATE spillway_engine spillway_memory)

add_executable(grammar-driver driver.cpp)
target_link_libraries(grammar-driver PRIVATE grammar_vocabularies)

spillway_test(grammar SOURCES matcher_test.cpp notation_test.cpp
              LINK grammar_vocabularies NEEDS storage-mmap grammar-driver)
