spillway_library(host fmt::fmt Threads::Threads)
target_link_libraries(spillway_host PRIVATE Boost::filesystem ${YAML_CPP_ARCHIVE} ${CMAKE_DL_LIBS})

set(defaults ${PROJECT_SOURCE_DIR}/configs/default.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${defaults})
file(READ ${defaults} DEFAULT_PIPELINE)
configure_file(default_pipeline.hpp.in default_pipeline.hpp @ONLY)
target_include_directories(spillway_host PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
