#include "batch/input.hpp"

#include <xxhash.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "host/error.hpp"
#include "openai/fields.hpp"
#include "openai/query.hpp"
#include "spillway/posix.hpp"

namespace spillway {
namespace {

constexpr uint64_t most_input_bytes = 2 * GiB;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

std::string read_bounded(const std::filesystem::path& path) {
  std::error_code unknown;
  const auto check_size = [&](uint64_t bytes) {
    if (bytes <= most_input_bytes) return;
    refuse("{} is larger than the limit of {}. Split it.", path.string(),
           binary_size(most_input_bytes));
  };
  if (const uint64_t bytes = file_size(path, unknown); !unknown) check_size(bytes);

  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::string piece(MiB, '\0');
  while (file) {
    text.append(piece, 0, file.read(piece.data(), std::ssize(piece)).gcount());
    check_size(text.size());
    // UTF-16 and compressed files have one at once.
    if (std::string_view(text).substr(0, 16).find('\0') != std::string::npos) {
      refuse("{} is not UTF-8 text. Save it as UTF-8, uncompressed.", path.string());
    }
  }
  if (!file.eof()) refuse("cannot read {}: {}.", path.string(), spw::error_text());
  return text;
}

// Files that were joined with cat have a mark in the middle.
std::string_view trim_line(std::string_view line) {
  if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  return line.substr(0, line.find_last_not_of(" \t") + 1);
}

std::vector<InputLine> split_lines(std::string_view text) {
  std::vector<InputLine> lines;
  for (size_t number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    if (const std::string_view line = trim_line(text.substr(0, end)); !line.empty()) {
      lines.push_back({number, lines.size() + 1, std::string(line)});
    }
    text.remove_prefix(end);
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
  }
  return lines;
}

}  // namespace

uint64_t hash_text(std::string_view text, uint64_t seed) {
  return XXH64(text.data(), text.size(), seed);
}

Json InputLine::parse() const {
  if (text.size() > most_query_bytes) {
    refuse("it is longer than the limit of {}.", binary_size(most_query_bytes));
  }
  Json request = parse_json(text, "it");
  if (!request.is_object()) refuse("it must be a JSON object, not {}.", excerpt(request));
  if (!request.contains("custom_id")) request.emplace("id", position);
  return request;
}

std::vector<InputLine> read_input(const std::filesystem::path& path) {
  std::vector<InputLine> lines = split_lines(read_bounded(path));
  if (lines.empty()) refuse("{} is empty.", path.string());
  std::unordered_map<uint64_t, uint64_t> copies;
  bool has_request = false;
  for (InputLine& line : lines) {
    std::string meaning = line.text;
    try {
      meaning = json_text(line.parse());
      has_request = true;
    } catch (const Failure&) {
      // It gets its error as an answer, when its turn comes.
    }
    line.key = hash_text(meaning, copies[hash_text(meaning)]++);
  }
  if (lines.front().text == "[" || (!has_request && lines.front().text[0] == '[')) {
    refuse("{0} is one JSON array, not JSON Lines. Convert it with: jq -c '.[]' {0}",
           path.string());
  }
  return lines;
}

}  // namespace spillway
