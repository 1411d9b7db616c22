// An input is a line such as "qwen3/config.json", then what replaces that file of that fixture.
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>

#include "base/log.hpp"
#include "memory_files.hpp"

namespace {

const std::map<std::string, std::string>& fixture_files() {
  static const auto files = [] {
    std::map<std::string, std::string> found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(FIXTURES)) {
      if (!entry.is_regular_file()) continue;
      std::ifstream file(entry.path(), std::ios::binary);
      found[entry.path().lexically_relative(FIXTURES)] = {std::istreambuf_iterator(file), {}};
    }
    return found;
  }();
  return files;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using spillway::fuzz::MemoryFiles;
  spillway::set_log_level(SPW_LOG_WARNING + 1);
  const std::string_view input = spillway::fuzz::as_text(data, size);
  const std::string path(input.substr(0, input.find('\n')));
  if (path.size() == size || !fixture_files().contains(path)) return 0;

  MemoryFiles files;
  const bool has_weights = path.ends_with(".safetensors") && size % 2 == 0;
  files.add(path, input.substr(path.size() + 1), has_weights ? MemoryFiles::weight_bytes : 0);
  for (const auto& [other, content] : fixture_files()) files.add(other, content);
  files.load(path.substr(0, path.find('/') + 1));
  return 0;
}
