// The output of a batch, which is also the record of what is done. Ranks append to it under a
// lock as answers finish, and whichever finds it complete puts it in the order of the input.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "batch/input.hpp"

namespace spillway {

class LockedFile;

class AnswerFile {
 public:
  struct Record {
    uint64_t offset = 0;
    uint64_t bytes = 0;
    uint64_t hash = 0;  // of its text
    bool is_error = false;
  };
  using Records = std::unordered_map<uint64_t, Record>;  // by the key of the input line

  // `settings` is a hash of all that decides an answer besides its line. The lines outlive this.
  AnswerFile(std::filesystem::path path, std::span<const InputLine> lines, uint64_t settings);

  // Refuses a file that holds anything but answers to these lines under these settings.
  Records read() const;

  // The text of a record, without its line break.
  std::string stamp(Json answer, const InputLine& line) const;
  // Whole lines, which are on the drive when it returns.
  void append(std::string_view text) const;

  // If every line has an answer, leaves one for each, in order. Returns how many have none.
  size_t merge() const;

 private:
  Records scan(const LockedFile& file) const;
  void take_record(std::string_view text, uint64_t offset, Records& records) const;
  [[noreturn]] void refuse_foreign() const;

  std::filesystem::path path_;
  std::span<const InputLine> lines_;
  std::unordered_set<uint64_t> keys_;
  std::string settings_;
};

}  // namespace spillway
