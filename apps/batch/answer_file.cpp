#include "batch/answer_file.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "batch/stored_records.hpp"

namespace spillway {
namespace {

std::string hexadecimal(uint64_t hash) { return fmt::format("{:016x}", hash); }

std::string id_of(const StoredRecord& record) {
  const char* name = record.fields.contains("custom_id") ? "custom_id" : "id";
  const Json& id = member(record.fields, name);
  // Only parse_json keeps the digits of a long number.
  return json_text(id.is_number_float() ? member(parse_json(record.text, "an answer"), name) : id);
}

}  // namespace

AnswerFile::AnswerFile(std::filesystem::path path, std::span<const InputLine> lines,
                       const Origin& origin)
    : path_(std::move(path)),
      lines_(lines),
      origin_(origin),
      batch_hash_(hash_text(hexadecimal(origin.model), origin.settings)) {
  for (const InputLine& line : lines) {
    keys_.insert(line.key);
    if (line.format1_key != line.key) key_by_format1_key_[line.format1_key] = line.key;
    batch_hash_ = hash_text(hexadecimal(line.key), batch_hash_);
  }
}

std::string AnswerFile::stamp(Json answer, const InputLine& line,
                              std::optional<uint64_t> cut_at) const {
  Json& stamp = answer["spillway"] = {{"format", answer_format},
                                      {"request", hexadecimal(line.key)},
                                      {"model", hexadecimal(origin_.model)},
                                      {"settings", hexadecimal(origin_.settings)}};
  if (cut_at) stamp["cut_at"] = *cut_at;
  return json_text(answer);
}

// At every use, because another rank's merge may have put a new file in the old one's place.
void AnswerFile::claim(const LockedFile& file) {
  claim_ = file.claim(batch_hash_);
  if (claim_) return;
  refuse("{} is being written by a batch with another input, model or settings. Choose another -o.",
         path_.string());
}

AnswerFile::Records AnswerFile::read() {
  const LockedFile file(path_);
  // A batch that is refused for what the file holds must not stand in the way of its owner.
  Records records = scan(file);
  claim(file);
  return records;
}

AnswerFile::Records AnswerFile::scan(const LockedFile& file) const {
  Records records;
  for_each_record(file, [&](const StoredRecord& stored) {
    const std::optional<uint64_t> key = key_of(stored);
    // An error is cheap to make again, and goes when its line is mended. An answer is never
    // dropped.
    if (!key && stored.is_error()) return;
    if (!key) {
      refuse("{} holds an answer (id {}) to a line that is not in the input. {}", path_.string(),
             id_of(stored), start_afresh);
    }
    if (!stored.is_error()) check_origin(stored);
    Record record{stored.offset, stored.text.size(), hash_text(stored.text), stored.is_error()};
    if (const Json& cut_at = member(stored.stamp, "cut_at"); cut_at.is_number_unsigned()) {
      record.cut_at = cut_at.get<uint64_t>();
    }
    const uint64_t reach = record.is_error ? 0 : record.cut_at.value_or(UINT64_MAX);
    Record& best = records.try_emplace(*key, record).first->second;
    if (best.improves_with(reach)) best = record;
  });
  return records;
}

std::optional<uint64_t> AnswerFile::key_of(const StoredRecord& record) const {
  const uint64_t key = record.stamped_hash("request");
  if (record.format() == 1 && key_by_format1_key_.contains(key)) return key_by_format1_key_.at(key);
  return keys_.contains(key) ? std::optional(key) : std::nullopt;
}

void AnswerFile::check_origin(const StoredRecord& record) const {
  const auto expect = [&](const char* name, uint64_t hash, const char* otherwise) {
    if (record.stamped_hash(name) == hash) return;
    refuse("{} holds answers from {}. {}", path_.string(), otherwise, start_afresh);
  };
  if (record.format() == 1) {
    expect("settings", origin_.format1_settings, "another model or other settings");
  } else {
    expect("model", origin_.model, "another model, or from this one with other blocks skipped");
    expect("settings", origin_.settings, "other settings");
  }
}

void AnswerFile::append(std::string_view text) {
  const LockedFile file(path_);
  claim(file);
  file.append_lines(text);
}

size_t AnswerFile::merge() {
  const LockedFile file(path_);
  claim(file);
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

bool has_format1_answer(const std::filesystem::path& path, uint64_t settings) {
  bool found = false;
  for_each_record(LockedFile(path), [&](const StoredRecord& record) {
    found = found || (record.format() == 1 && !record.is_error() &&
                      record.stamped_hash("settings") == settings);
  });
  return found;
}

}  // namespace spillway
