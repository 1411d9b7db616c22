#include "batch/stored_records.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/error.hpp"
#include "base/units.hpp"
#include "batch/input.hpp"

namespace spillway {
namespace {

constexpr std::string_view record_start = R"({"id":)";

// Nothing is wrong with it, except that it ends too soon.
bool is_start_of_record(std::string_view text) {
  if (record_start.starts_with(text)) return true;
  if (!text.starts_with(record_start)) return false;
  try {
    std::ignore = Json::parse(text);
  } catch (const Json::exception& error) {
    const auto* syntax = dynamic_cast<const Json::parse_error*>(&error);
    return syntax != nullptr && syntax->byte > text.size();
  }
  return false;
}

// A power cut can leave zeros in place of some blocks, and the end of a later record after them.
bool is_hole(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of('\0'), text.size()));
  return text.empty() || (text.ends_with('}') && text.find('\0') == text.npos);
}

class RecordReader {
 public:
  RecordReader(const LockedFile& file, const std::function<void(const StoredRecord&)>& visit)
      : file_(file), visit_(visit) {}

  void read() {
    std::string unfinished;
    const uint64_t size = file_.size();
    for (uint64_t done = 0; done < size;) {
      const uint64_t offset = done - unfinished.size();
      const std::string piece = file_.read(done, std::min(MiB, size - done));
      done += piece.size();
      size_t start = 0;
      size_t end = unfinished.size();
      unfinished += piece;
      if (done == size) unfinished += '\n';
      for (; (end = unfinished.find('\n', end)) != std::string::npos; start = ++end) {
        const std::string_view line =
            trim_line(std::string_view(unfinished).substr(start, end - start));
        if (!line.empty()) take_line(line, offset + (line.data() - unfinished.data()));
      }
      unfinished.erase(0, start);
      // Some other file is not read to the end of its first line.
      if (unfinished.size() > MiB && !has_record_ &&
          !trim_line(unfinished).starts_with(record_start)) {
        refuse_foreign();
      }
    }
    if (has_remains_ && !has_record_) refuse_foreign();
  }

 private:
  void take_line(std::string_view line, uint64_t offset) {
    const std::string_view text = line.substr(0, line.find('\0'));
    if (!is_hole(line.substr(text.size()))) refuse_foreign();
    const Json fields = Json::parse(text, nullptr, false);
    if (fields.is_discarded()) {
      if (!is_start_of_record(text)) refuse_foreign();
      has_remains_ = true;
      return;
    }
    const Json& stamp = member(fields, "spillway");
    const Json& format = member(stamp, "format");
    if (!format.is_number_unsigned() || format == 0) refuse_foreign();
    if (format > answer_format) {
      refuse("{} was written by a newer spillway. Go on with that one, or choose another -o.",
             file_.path().string());
    }
    if (!member(stamp, "request").is_string()) refuse_foreign();
    has_record_ = true;
    visit_({fields, stamp, text, offset});
  }

  [[noreturn]] void refuse_foreign() const {
    refuse("{} exists, and is not the output of a batch. {}", file_.path().string(), start_afresh);
  }

  const LockedFile& file_;
  const std::function<void(const StoredRecord&)>& visit_;
  bool has_record_ = false;
  bool has_remains_ = false;
};

}  // namespace

int StoredRecord::format() const { return member(stamp, "format").get<int>(); }

bool StoredRecord::is_error() const { return !member(fields, "error").is_null(); }

uint64_t StoredRecord::stamped_hash(std::string_view name) const {
  const Json& hash = member(stamp, name);
  return hash.is_string() ? std::strtoull(hash.get<std::string>().c_str(), nullptr, 16) : 0;
}

void for_each_record(const LockedFile& file,
                     const std::function<void(const StoredRecord&)>& visit) {
  RecordReader(file, visit).read();
}

}  // namespace spillway
