#include "model/safetensors/folder.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "model/file_checks.hpp"

namespace spillway {

std::string ModelFolder::path_of(std::string_view name) const {
  return std::filesystem::path(path_) / name;
}

std::optional<ByteSource::File> ModelFolder::open(std::string_view name) const {
  try {
    return source_.open(path_of(name));
  } catch (const Failure& failure) {
    // Going on without a template that is merely unreadable would change the answer.
    std::error_code absent;
    if (!is_refusal(failure) || exists(std::filesystem::symlink_status(path_of(name), absent))) {
      throw;
    }
    return std::nullopt;
  }
}

std::optional<std::string> ModelFolder::text(std::string_view name) const {
  const std::optional<ByteSource::File> file = open(name);
  if (!file) return std::nullopt;
  check_document_size(path_of(name), file->bytes);
  std::string content(file->bytes, '\0');
  source_.read(file->shard, 0, std::as_writable_bytes(std::span(content)));
  return content;
}

JsonDocument ModelFolder::json(std::string_view name, std::string_view advice) const {
  const std::optional<std::string> content = text(name);
  if (!content) refuse("{} has no {}. {}", path_, name, advice);
  return {path_of(name), *content};
}

JsonDocument ModelFolder::optional_json(std::string_view name) const {
  return {path_of(name), text(name).value_or("null")};
}

}  // namespace spillway
