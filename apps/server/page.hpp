// The chat page's files, which are built into the program.
#pragma once

#include <string_view>

namespace spillway {

class HttpConnection;

struct PageFile {
  std::string_view path;
  const char* text;
};

// Null if there is none.
const PageFile* page_file_at(std::string_view path);
void send_page_file(HttpConnection& connection, const PageFile& file);

}  // namespace spillway
