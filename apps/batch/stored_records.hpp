// Reading an output back: telling a batch's records from a stranger's lines.
#pragma once

#include <functional>
#include <string_view>

#include "batch/locked_file.hpp"
#include "text/json.hpp"

namespace spillway {

inline constexpr int answer_format = 2;
inline constexpr std::string_view start_afresh = "Remove it, or choose another -o.";

struct StoredRecord {
  const Json& fields;
  const Json& stamp;
  std::string_view text;
  uint64_t offset = 0;

  int format() const;
  bool is_error() const;
  // Refuses nothing: a field that is no hash gives 0.
  uint64_t stamped_hash(std::string_view name) const;
};

// Passes over what a kill or a power cut leaves of a record, but only in a file that also has a
// whole one. Refuses any other file that is not empty, and one of a newer format.
void for_each_record(const LockedFile& file, const std::function<void(const StoredRecord&)>& visit);

}  // namespace spillway
