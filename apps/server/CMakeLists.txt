spillway_library(server spillway_anthropic spillway_responses spillway_hub Boost::headers Threads::Threads)

# The files of page/ and its two libraries, as the rows of a table in page.cpp.
file(GLOB page_files CONFIGURE_DEPENDS page/*)
set(table ${CMAKE_CURRENT_BINARY_DIR}/page_files.inc)
set(embed ${CMAKE_CURRENT_SOURCE_DIR}/embed_page.cmake)
add_custom_command(OUTPUT ${table}
  COMMAND ${CMAKE_COMMAND} "-DFILES=${page_files}" -DMARKED=${SPILLWAY_MARKED}
          -DDOMPURIFY=${SPILLWAY_DOMPURIFY} -DOUTPUT=${table} -P ${embed}
  DEPENDS ${embed} ${page_files} ${SPILLWAY_MARKED} ${SPILLWAY_DOMPURIFY}
  COMMENT "Embedding the chat page" VERBATIM)
target_sources(spillway_server PRIVATE ${table})
target_include_directories(spillway_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
