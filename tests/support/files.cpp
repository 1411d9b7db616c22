#include "support/files.hpp"

#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace spillway::test {

namespace fs = std::filesystem;

fs::path source_root() {
  // Found at run time, so that a build can be copied to a machine with a GPU.
  for (fs::path folder = fs::canonical("/proc/self/exe"); folder != folder.root_path();) {
    folder = folder.parent_path();
    if (fs::exists(folder / "CMakePresets.json")) return folder;
  }
  throw std::runtime_error("the tests must be built inside the checkout");
}

fs::path built(std::string_view relative) {
  return fs::canonical("/proc/self/exe").parent_path().parent_path() / relative;
}

fs::path data_file(std::string_view relative) {
  const char* chosen = std::getenv("SPILLWAY_TEST_DATA");
  return (chosen != nullptr ? fs::path(chosen) : source_root().parent_path() / "shared/data") /
         relative;
}

bool in_ci() {
  const char* value = std::getenv("CI");
  return value != nullptr && std::string_view(value) == "true";
}

std::string read_file(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

void write_file(const fs::path& path, std::string_view content) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << content).flush()) throw std::runtime_error("cannot write " + path.string());
}

void die_on_writing_past(size_t bytes) {
  std::signal(SIGXFSZ, SIG_DFL);
  prctl(PR_SET_DUMPABLE, 0);  // no core file
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_FSIZE, &limit);
}

FileSizeLimit::FileSizeLimit(size_t bytes) : usual_handler_(std::signal(SIGXFSZ, SIG_IGN)) {
  getrlimit(RLIMIT_FSIZE, &usual_limit_);
  const rlimit limit{bytes, usual_limit_.rlim_max};
  setrlimit(RLIMIT_FSIZE, &limit);
}

FileSizeLimit::~FileSizeLimit() {
  setrlimit(RLIMIT_FSIZE, &usual_limit_);
  std::signal(SIGXFSZ, usual_handler_);
}

TemporaryFolder::TemporaryFolder(const fs::path& parent) {
  std::string pattern = parent / "spillway-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace spillway::test
