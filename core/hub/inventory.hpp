// What the cache holds, whichever program has put it there.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "hub/listing.hpp"

namespace spillway {

// A GGUF file with its shards, or a folder of safetensors, in one snapshot.
struct CachedModel {
  ModelName name;  // that runs it. Snapshots with the same files may share one
  std::string commit;
  std::set<std::string> references;  // the branches and tags of that commit
  std::string entry;                 // as in ChosenFiles
  std::filesystem::path path;
  std::vector<std::filesystem::path> files;
  bool whole = true;
};

struct CachedRepository {
  std::string name;
  std::filesystem::path folder;
  std::vector<CachedModel> models;
  std::vector<std::filesystem::path> other_files;  // of its snapshots
  // The blobs, whole or begun, that no snapshot has yet.
  std::vector<std::filesystem::path> unfinished;

  // Of a repository that is not cached, it is empty.
  static CachedRepository read(const std::filesystem::path& cache, const std::string& name);

  // Those that the name means: one model, in one snapshot or several. Refuses a name that means
  // none, or different models.
  std::vector<CachedModel> find(const ModelName& wanted) const;
};

// Those of models that have an owner, by name.
std::vector<CachedRepository> cached_repositories(const std::filesystem::path& cache);

// What these take on disk. Links to one blob count once.
uint64_t bytes_on_disk(const std::vector<std::filesystem::path>& files);

}  // namespace spillway
