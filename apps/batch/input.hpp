#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "text/json.hpp"

namespace spillway {

struct InputLine {
  size_t number = 0;    // in the file, from 1
  size_t position = 0;  // among the lines that are not blank, from 1
  std::string text;     // only its start, if it is too long
  bool too_long = false;
  // What ties an answer to this line. It depends on the line's meaning, not on its spacing, and
  // differs between copies of a line.
  uint64_t key = 0;
  uint64_t format1_key = 0;  // the same, with numbers past 64 bits rounded

  // Refuses a line that is too long, or is not a JSON object.
  Json parse() const;
};

// The lines that are not blank, malformed ones too. Refuses a file of another kind from its start,
// and one that is not UTF-8.
std::vector<InputLine> read_input(const std::filesystem::path& path);

// Without the space around it, and a byte-order mark.
std::string_view trim_line(std::string_view line);

uint64_t hash_text(std::string_view text, uint64_t seed = 0);

}  // namespace spillway
