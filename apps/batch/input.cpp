#include "batch/input.hpp"

#include <xxhash.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/error.hpp"
#include "openai/fields.hpp"
#include "openai/query.hpp"
#include "spillway/posix.hpp"
#include "text/require_utf8.hpp"

namespace spillway {
namespace {

constexpr uint64_t most_input_bytes = 2 * GiB;
constexpr size_t telling_lines = 100;
constexpr size_t kept_of_long_line = 100;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

// With each number as the nearest that 64 bits hold.
std::string with_rounded_numbers(const std::string& json) {
  constexpr int digits_of_long_number = 18;
  const auto is_digit = [](char letter, char) {
    return letter == '.' || (letter >= '0' && letter <= '9');
  };
  if (std::search_n(json.begin(), json.end(), digits_of_long_number, '0', is_digit) == json.end()) {
    return json;
  }
  return json_text(Json::parse(json));
}

// Cuts a file into lines as it is read, and gives each its key.
class LineCollector {
 public:
  explicit LineCollector(std::string name) : name_(std::move(name)) {}

  void add(std::string_view piece) {
    for (;;) {
      const auto* end = std::ranges::find_if(piece, [](char c) { return c == '\n' || c == '\r'; });
      if (end != piece.begin()) after_return_ = false;
      if (unfinished_.size() <= most_query_bytes) unfinished_.append(piece.begin(), end);
      offset_ += end - piece.begin();
      if (end == piece.end()) return;
      if (*end == '\r' || !after_return_) end_line();
      ++offset_;
      after_return_ = *end == '\r';
      piece = {end + 1, piece.end()};
    }
  }

  std::vector<InputLine> finish() {
    end_line();
    if (lines_.empty()) refuse("{} is empty.", name_);
    if (!has_request_) refuse_kind();
    return std::move(lines_);
  }

 private:
  void end_line() {
    ++number_;
    const bool too_long = unfinished_.size() > most_query_bytes;
    if (!too_long) {
      require_utf8(unfinished_, fmt::format("{}, in line {},", name_, number_),
                   offset_ - unfinished_.size());
    }
    const std::string_view text = trim_line(unfinished_);
    if (!text.empty() || too_long) {
      keep({number_, lines_.size() + 1,
            std::string(too_long ? text.substr(0, kept_of_long_line) : text), too_long});
    }
    unfinished_.clear();
  }

  void keep(InputLine line) {
    std::string meaning = line.text;
    std::string rounded = meaning;
    try {
      meaning = json_text(line.parse());
      rounded = with_rounded_numbers(meaning);
      has_request_ = true;
    } catch (const Failure& failure) {
      // It gets its error as an answer, when its turn comes.
      if (lines_.empty()) first_error_ = fmt::format("Line {}: {}", line.number, failure.what());
    }
    line.key = next_key(meaning);
    line.format1_key = rounded == meaning ? line.key : next_key(rounded);
    lines_.push_back(std::move(line));
    // Further down, an indented document has lines that are objects by themselves.
    const bool indented = lines_[0].text == "[" || lines_[0].text == "{";
    if (indented || (lines_.size() == telling_lines && !has_request_)) refuse_kind();
  }

  uint64_t next_key(std::string_view meaning) {
    return hash_text(meaning, copies_[hash_text(meaning)]++);
  }

  [[noreturn]] void refuse_kind() const {
    const std::string& first = lines_[0].text;
    if (first.starts_with('[')) {
      refuse("{0} is one JSON array, not JSON Lines. Convert it with: jq -c '.[]' {0}", name_);
    }
    if (first == "{") {
      refuse("{0} spreads a request over several lines. Convert it with: jq -c . {0}", name_);
    }
    refuse("{} does not start as JSON Lines does, with an object on each line. {}", name_,
           first_error_);
  }

  std::string name_;
  std::vector<InputLine> lines_;
  std::unordered_map<uint64_t, uint64_t> copies_;  // by the hash of a line's meaning
  std::string unfinished_;
  std::string first_error_;
  size_t number_ = 0;
  uint64_t offset_ = 0;  // in the file, of the end of `unfinished_`
  bool after_return_ = false;
  bool has_request_ = false;
};

}  // namespace

// Files that were joined with cat have a mark in the middle.
std::string_view trim_line(std::string_view line) {
  if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  line.remove_prefix(std::min(line.find_first_not_of(" \t\r"), line.size()));
  return line.substr(0, line.find_last_not_of(" \t\r") + 1);
}

uint64_t hash_text(std::string_view text, uint64_t seed) {
  return XXH64(text.data(), text.size(), seed);
}

Json InputLine::parse() const {
  if (too_long) {
    refuse("it is longer than the limit of {}.", binary_size(most_query_bytes));
  }
  Json request = parse_json(text, "it");
  if (!request.is_object()) refuse("it must be a JSON object, not {}.", excerpt(request));
  if (!request.contains("custom_id")) request.emplace("id", position);
  return request;
}

std::vector<InputLine> read_input(const std::filesystem::path& path) {
  const auto check_size = [&](uint64_t bytes) {
    if (bytes <= most_input_bytes) return;
    refuse("{} is larger than the limit of {}. Split it.", path.string(),
           binary_size(most_input_bytes));
  };
  std::error_code unknown;
  if (const uint64_t bytes = file_size(path, unknown); !unknown) check_size(bytes);

  std::ifstream file(path, std::ios::binary);
  LineCollector lines(path.string());
  std::string buffer(MiB, '\0');
  for (uint64_t done = 0; file;) {
    const std::string_view piece(buffer.data(),
                                 file.read(buffer.data(), std::ssize(buffer)).gcount());
    // UTF-16 and compressed files have one at once.
    if (done == 0 && piece.substr(0, 16).find('\0') != piece.npos) {
      refuse("{} is not UTF-8 text. Save it as UTF-8, uncompressed.", path.string());
    }
    check_size(done += piece.size());
    lines.add(piece);
  }
  if (!file.eof()) refuse("cannot read {}: {}.", path.string(), spw::error_text());
  return lines.finish();
}

}  // namespace spillway
