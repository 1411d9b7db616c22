#include "batch/answer_file.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/units.hpp"
#include "batch/locked_file.hpp"

namespace spillway {
namespace {

constexpr int format_version = 1;
constexpr std::string_view record_start = R"({"id":)";
constexpr std::string_view start_afresh = "Remove it, or choose another -o.";

std::string hexadecimal(uint64_t hash) { return fmt::format("{:016x}", hash); }

// What a killed writer leaves, or a power cut, which can leave zeros.
bool could_be_torn(std::string_view text) {
  text = text.substr(0, std::min(text.find('\0'), record_start.size()));
  return record_start.starts_with(text);
}

}  // namespace

AnswerFile::AnswerFile(std::filesystem::path path, std::span<const InputLine> lines,
                       uint64_t settings)
    : path_(std::move(path)), lines_(lines), settings_(hexadecimal(settings)) {
  for (const InputLine& line : lines) keys_.insert(line.key);
}

std::string AnswerFile::stamp(Json answer, const InputLine& line) const {
  answer["spillway"] = {
      {"format", format_version}, {"request", hexadecimal(line.key)}, {"settings", settings_}};
  return json_text(answer);
}

AnswerFile::Records AnswerFile::read() const { return scan(LockedFile(path_)); }

AnswerFile::Records AnswerFile::scan(const LockedFile& file) const {
  Records records;
  std::string unfinished;
  const uint64_t size = file.size();
  for (uint64_t done = 0; done < size;) {
    const uint64_t offset = done - unfinished.size();
    const std::string piece = file.read(done, std::min(MiB, size - done));
    done += piece.size();
    size_t start = 0;
    size_t end = unfinished.size();
    unfinished += piece;
    if (done == size) unfinished += '\n';
    for (; (end = unfinished.find('\n', end)) != std::string::npos; start = ++end) {
      const std::string_view text =
          trim_line(std::string_view(unfinished).substr(start, end - start));
      take_record(text, offset + (text.data() - unfinished.data()), records);
    }
    unfinished.erase(0, start);
    // Some other file is not read to the end of its first line.
    if (unfinished.size() > MiB && !could_be_torn(trim_line(unfinished))) refuse_foreign();
  }
  return records;
}

void AnswerFile::take_record(std::string_view text, uint64_t offset, Records& records) const {
  const Json record = Json::parse(text, nullptr, false);
  if (record.is_discarded() && could_be_torn(text)) return;

  const Json& stamp = member(record, "spillway");
  const Json& request = member(stamp, "request");
  const Json& format = member(stamp, "format");
  if (format.is_number() && format > format_version) {
    refuse("{} was written by a newer spillway. Go on with that one, or choose another -o.",
           path_.string());
  }
  if (format != format_version || !request.is_string()) refuse_foreign();
  const uint64_t key = std::strtoull(request.get<std::string>().c_str(), nullptr, 16);
  const bool is_error = !member(record, "error").is_null();
  // An error is cheap to make again, and goes when its line is mended. An answer is never dropped.
  if (!is_error && !keys_.contains(key)) {
    refuse("{} holds an answer (id {}) to a line that is not in the input. {}", path_.string(),
           json_text(member(record, record.contains("custom_id") ? "custom_id" : "id")),
           start_afresh);
  }
  if (!is_error && member(stamp, "settings") != settings_) {
    refuse("{} holds answers from another model or other settings. {}", path_.string(),
           start_afresh);
  }
  const auto earlier = records.find(key);
  if (earlier == records.end() || earlier->second.is_error) {
    records[key] = {offset, text.size(), hash_text(text), is_error};
  }
}

void AnswerFile::refuse_foreign() const {
  refuse("{} exists, and is not the output of a batch. {}", path_.string(), start_afresh);
}

void AnswerFile::append(std::string_view text) const { LockedFile(path_).append_lines(text); }

size_t AnswerFile::merge() const {
  const LockedFile file(path_);
  const Records records = scan(file);
  const size_t missing = std::ranges::count_if(
      lines_, [&](const InputLine& line) { return !records.contains(line.key); });
  if (missing > 0) return missing;
  file.replace([&](const LockedFile::Writer& write) {
    for (const InputLine& line : lines_) {
      const Record& record = records.at(line.key);
      write(file.read(record.offset, record.bytes) + '\n');
    }
  });
  return 0;
}

}  // namespace spillway
