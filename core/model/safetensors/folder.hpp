#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/byte_source.hpp"
#include "model/json_document.hpp"

namespace spillway {

// The files of one folder, through a source that cannot list them.
class ModelFolder {
 public:
  ModelFolder(ByteSource& source, std::string path) : source_(source), path_(std::move(path)) {}

  ByteSource& source() const { return source_; }
  const std::string& path() const { return path_; }
  std::string path_of(std::string_view name) const;

  // Nothing if the file is missing. One that is there and cannot be opened is refused.
  std::optional<ByteSource::File> open(std::string_view name) const;
  std::optional<std::string> text(std::string_view name) const;

  // Refuses a missing file, giving `advice`.
  JsonDocument json(std::string_view name, std::string_view advice) const;
  // A missing file reads as null.
  JsonDocument optional_json(std::string_view name) const;

 private:
  ByteSource& source_;
  std::string path_;
};

}  // namespace spillway
