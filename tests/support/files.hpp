#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace spillway::test {

// The checkout that the running test program was built in.
std::filesystem::path source_root();

// A file of the build that the running test program belongs to.
std::filesystem::path built(std::string_view relative);

// A file of the test data, which lies in ../shared/data or where SPILLWAY_TEST_DATA says.
std::filesystem::path data_file(std::string_view relative);

bool in_ci();

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view content);

// For a child process: a write that would take a file past `bytes` ends it with SIGXFSZ.
void die_on_writing_past(size_t bytes);

// While it lives, a write that would take a file past `bytes` fails, as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(size_t bytes);
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit();

 private:
  void (*usual_handler_)(int);
  rlimit usual_limit_{};
};

class TemporaryFolder {
 public:
  explicit TemporaryFolder(
      const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace spillway::test

// Skips the test visibly when something that CI always has is missing. In CI it fails instead.
#define REQUIRE_OR_SKIP(present, what)                           \
  if (!(present)) {                                              \
    ASSERT_FALSE(spillway::test::in_ci()) << "needs " << (what); \
    GTEST_SKIP() << "needs " << (what);                          \
  }

#define REQUIRE_TEST_DATA() \
  REQUIRE_OR_SKIP(std::filesystem::exists(spillway::test::data_file("")), "the test data")
