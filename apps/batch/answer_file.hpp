// The output of a batch, which is also the record of what is done. Ranks append to it under a
// lock as answers finish, and whichever finds it complete puts it in the order of the input.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "batch/input.hpp"
#include "batch/locked_file.hpp"

namespace spillway {

struct StoredRecord;

class AnswerFile {
 public:
  // Hashes of all that decides an answer besides its line.
  struct Origin {
    uint64_t model = 0;
    uint64_t settings = 0;
    uint64_t format1_settings = 0;  // of both
  };
  struct Record {
    uint64_t offset = 0;
    uint64_t bytes = 0;
    uint64_t hash = 0;  // of its text
    bool is_error = false;
    std::optional<uint64_t> cut_at;  // the context whose end cut the answer off

    // Whether a run with this context would make a better one.
    bool improves_with(uint64_t context) const { return is_error || (cut_at && *cut_at < context); }
  };
  using Records = std::unordered_map<uint64_t, Record>;  // by the key of the input line

  // The lines outlive this. From the first use until it ends, the file is refused to a batch of
  // other lines or another origin.
  AnswerFile(std::filesystem::path path, std::span<const InputLine> lines, const Origin& origin);

  // Refuses a file that holds anything but answers to these lines from this origin.
  Records read();

  // The text of a record, without its line break.
  std::string stamp(Json answer, const InputLine& line, std::optional<uint64_t> cut_at) const;
  // Whole lines, which are on the drive when it returns.
  void append(std::string_view text);

  // If every line has an answer, leaves one for each, in order. Returns how many have none.
  size_t merge();

 private:
  void claim(const LockedFile& file);
  Records scan(const LockedFile& file) const;
  std::optional<uint64_t> key_of(const StoredRecord& record) const;
  void check_origin(const StoredRecord& record) const;

  std::filesystem::path path_;
  std::span<const InputLine> lines_;
  Origin origin_;
  std::unordered_set<uint64_t> keys_;
  std::unordered_map<uint64_t, uint64_t> key_by_format1_key_;  // where the two differ
  uint64_t batch_hash_;
  spw::Descriptor claim_;
};

// Whether the file has an answer of format 1 with this hash of settings.
bool has_format1_answer(const std::filesystem::path& path, uint64_t settings);

}  // namespace spillway
