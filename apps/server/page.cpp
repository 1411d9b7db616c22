#include "server/page.hpp"

#include <algorithm>

#include "server/http.hpp"

namespace spillway {
namespace {

constexpr PageFile page_files[] = {
#include "page_files.inc"
};

// Should markup ever get past the sanitiser, it can neither run nor fetch anything.
constexpr std::string_view content_security_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types dompurify";

std::string_view media_type(std::string_view path) {
  return path.ends_with(".js")    ? "text/javascript; charset=utf-8"
         : path.ends_with(".css") ? "text/css; charset=utf-8"
                                  : "text/html; charset=utf-8";
}

}  // namespace

const PageFile* page_file_at(std::string_view path) {
  constexpr std::string_view index = "/page/index.html";
  // Its links are relative to the root, so that a proxy may serve it under any path.
  if (path == index) return nullptr;
  const auto* found = std::ranges::find(page_files, path == "/" ? index : path, &PageFile::path);
  return found == std::end(page_files) ? nullptr : found;
}

void send_page_file(HttpConnection& connection, const PageFile& file) {
  connection.set_header("Content-Security-Policy", content_security_policy);
  connection.set_header("X-Content-Type-Options", "nosniff");
  connection.set_header("X-DNS-Prefetch-Control", "off");
  connection.set_header("Referrer-Policy", "same-origin");
  connection.set_header("Cache-Control", "no-cache");
  connection.respond(200, media_type(file.path), file.text);
}

}  // namespace spillway
