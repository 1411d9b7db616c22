spillway_sources(sources)
add_executable(spillway ${sources})
target_compile_definitions(spillway PRIVATE SPILLWAY_VERSION="${PROJECT_VERSION}")
target_link_libraries(spillway PRIVATE spillway_engine spillway_hub spillway_conformance spillway_nvme Boost::program_options
                                       spillway_chat spillway_server spillway_batch spillway_calibrate)
add_dependencies(program spillway)
