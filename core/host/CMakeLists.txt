spillway_library(host fmt::fmt Threads::Threads)
target_link_libraries(spillway_host PRIVATE Boost::filesystem ${YAML_CPP_ARCHIVE} ${CMAKE_DL_LIBS})
