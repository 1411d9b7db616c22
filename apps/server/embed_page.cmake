# Writes FILES, MARKED and DOMPURIFY to OUTPUT, each as a PageFile.
set(rows "")
macro(add_row path file)
  file(READ "${file}" text)
  string(APPEND rows "{\"${path}\", R\"spillway_page(${text})spillway_page\"},\n")
endmacro()

foreach(file ${FILES})
  get_filename_component(name "${file}" NAME)
  add_row(/page/${name} "${file}")
endforeach()
add_row(/page/marked.js "${MARKED}")
add_row(/page/dompurify.js "${DOMPURIFY}")
file(WRITE "${OUTPUT}" "${rows}")
