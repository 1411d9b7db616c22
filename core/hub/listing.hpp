// What a repository holds, and which of its files make the model that a user has named.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace spillway {

struct ModelName {
  std::string repository;  // owner/repo
  std::string quant;       // "Q4_K_M", a file's name, or empty
  std::string revision;    // a branch, a tag, a commit, or empty

  std::string revision_or_main() const { return revision.empty() ? "main" : revision; }
  std::string text() const;

  // Refuses what is not hf:owner/repo[@revision][:quant].
  static ModelName parse(std::string_view text);
};

struct RepositoryFile {
  std::string path;
  uint64_t bytes = 0;
  // In hexadecimal: the SHA-256 of a large file, or Git's SHA-1 of a small one. Empty if unknown.
  std::string hash;
};

struct Listing {
  std::string commit;
  std::map<std::string, RepositoryFile, std::less<>> files;  // by path
};

struct ChosenFiles {
  std::vector<RepositoryFile> files;  // the one that makes the others usable comes last
  std::string entry;                  // the GGUF file to open, or empty for the folder
};

// `read` gives the text of a small file. Refuses a listing without the whole model.
ChosenFiles select_files(const ModelName& name, const Listing& listing,
                         const std::function<std::string(const RepositoryFile&)>& read);

}  // namespace spillway
