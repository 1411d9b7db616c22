// The small models in tests/oracle/fixtures. Each folder is as transformers saved it, with its
// conversion beside it as model.gguf.
#pragma once

#include <array>
#include <stdexcept>

#include "support/files.hpp"

namespace spillway::test {

inline constexpr std::array saved_model_names = {"llama3", "llama2-biased", "mistral", "qwen2",
                                                 "qwen3"};

inline std::filesystem::path saved_model_path(const std::string& name) {
  return source_root() / "tests/oracle/fixtures" / name;
}

// A copy that a test may edit.
class SavedModel {
 public:
  explicit SavedModel(const std::string& name) { copy(saved_model_path(name), path()); }

  const std::filesystem::path& path() const { return folder_.path(); }

  // The first `from` in one of its files.
  void replace(const std::string& file, const std::string& from, const std::string& to) const {
    std::string content = read_file(path() / file);
    const size_t at = content.find(from);
    if (at == std::string::npos) throw std::runtime_error(file + " has no " + from);
    write_file(path() / file, content.replace(at, from.size(), to));
  }

 private:
  TemporaryFolder folder_;
};

}  // namespace spillway::test
