#include "hub/inventory.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "hub/cache.hpp"
#include "hub/gguf_choice.hpp"
#include "hub/http.hpp"
#include "model/file_checks.hpp"
#include "model/safetensors.hpp"

namespace spillway {

namespace {

namespace fs = std::filesystem;

using FileIdentity = std::pair<dev_t, ino_t>;

// With their sizes. A link that leads nowhere has none.
std::map<FileIdentity, uint64_t> distinct_files(const std::vector<fs::path>& paths) {
  std::map<FileIdentity, uint64_t> files;
  for (const fs::path& path : paths) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    files[{status.st_dev, status.st_ino}] = static_cast<uint64_t>(status.st_size);
  }
  return files;
}

bool is_named_as_a_blob(const fs::path& path) {
  const std::string name = path.filename();
  const bool hash = (name.size() == 40 || name.size() == 64) &&
                    name.find_first_not_of("0123456789abcdef") == name.npos;
  return hash || name.ends_with(".incomplete");
}

// The GGUF file that `quant` would choose among these, or nothing.
std::string entry_for(const std::string& quant, const Listing& listing) {
  try {
    return choose_gguf({.quant = quant}, listing).front();
  } catch (const Failure&) {
    return "";
  }
}

// What the file's name adds to the repository's, or else all of it.
std::string label_of(const std::string& repository, const GgufFile& file, const Listing& listing) {
  std::string common = lower_case(repository.substr(repository.find('/') + 1));
  if (common.ends_with("-gguf")) common.resize(common.rfind('-'));
  const std::string name = file.stem.substr(file.stem.rfind('/') + 1);
  std::vector<std::string> labels{name, file.stem};
  if (lower_case(name).starts_with(common + "-") || lower_case(name).starts_with(common + ".")) {
    labels.insert(labels.begin(), name.substr(common.size() + 1));
  }
  for (const std::string& label : labels) {
    const bool plain = !label.empty() && label.find('@') == label.npos;
    if (plain && entry_for(label, listing) == file.paths.front()) return label;
  }
  return file.paths.front();
}

// Those that the model in a folder has or lacks, or none without any of its weights.
std::vector<std::string> folder_paths(const std::string& repository, const Listing& listing,
                                      const fs::path& snapshot) {
  std::vector<std::string> paths;
  for (const auto& [path, file] : listing.files) {
    const bool shard = path.starts_with("model-") && path.ends_with(".safetensors");
    if (shard || path == folder_file::weights) paths.push_back(path);
  }
  if (paths.empty() && !listing.files.contains(folder_file::index)) return {};
  try {
    const ChosenFiles chosen = select_files({repository}, listing, [&](const RepositoryFile& file) {
      return read_cached_text(snapshot / file.path);
    });
    paths.clear();
    for (const RepositoryFile& file : chosen.files) paths.push_back(file.path);
  } catch (const Failure&) {
    // With a path that no listing has, it is not whole.
    if (!paths.empty()) paths.emplace_back();
  }
  return paths;
}

struct Snapshot {
  fs::path folder;
  std::set<std::string> references;
  fs::file_time_type time;

  // As RepositoryCache::snapshots has it, one that nothing names is an earlier one of main's.
  bool is_of_main() const { return references.empty() || references.contains("main"); }
};

// The one that a name without a revision would take comes first.
std::vector<Snapshot> snapshots_in(const fs::path& repository) {
  std::multimap<std::string, std::string> references;
  for (const fs::path& file : files_below(repository / "refs")) {
    references.emplace(read_cached_text(file).substr(0, 40),
                       file.lexically_relative(repository / "refs"));
  }
  std::vector<Snapshot> snapshots;
  for (const fs::path& folder : entries_of(repository / "snapshots")) {
    std::error_code error;
    if (!is_directory(symlink_status(folder, error))) continue;
    Snapshot& snapshot =
        snapshots.emplace_back(Snapshot{folder, {}, last_write_time(folder, error)});
    for (const auto& [commit, name] : references) {
      if (commit == folder.filename()) snapshot.references.insert(name);
    }
    if (snapshot.references.contains("main")) snapshot.time = fs::file_time_type::max();
  }
  std::ranges::stable_sort(snapshots, std::greater(), &Snapshot::time);
  return snapshots;
}

std::string revision_for(const CachedModel& model, const Snapshot& snapshot,
                         const std::vector<CachedModel>& earlier) {
  if (!snapshot.is_of_main()) return *snapshot.references.begin();
  const auto newer = std::ranges::find_if(earlier, [&](const CachedModel& other) {
    return other.name.revision.empty() && other.entry == model.entry;
  });
  return newer == earlier.end() || distinct_files(newer->files) == distinct_files(model.files)
             ? ""
             : model.commit;
}

void add_snapshot(const Snapshot& snapshot, CachedRepository& repository) {
  Listing listing{snapshot.folder.filename()};
  std::set<fs::path> unclaimed;
  for (const fs::path& file : files_below(snapshot.folder)) {
    const std::string path = file.lexically_relative(snapshot.folder);
    listing.files[path] = {path, bytes_on_disk({file})};
    unclaimed.insert(file);
  }
  const auto add = [&](const std::string& label, const std::string& entry,
                       const std::vector<std::string>& paths) {
    CachedModel model{{repository.name, label},
                      listing.commit,
                      snapshot.references,
                      entry,
                      entry.empty() ? snapshot.folder : snapshot.folder / entry};
    for (const std::string& path : paths) {
      std::error_code absent;
      const bool listed = listing.files.contains(path);
      model.whole = model.whole && listed && exists(snapshot.folder / path, absent);
      if (listed) unclaimed.erase(model.files.emplace_back(snapshot.folder / path));
    }
    model.name.revision = revision_for(model, snapshot, repository.models);
    if (!model.files.empty()) repository.models.push_back(std::move(model));
  };
  add("", "", folder_paths(repository.name, listing, snapshot.folder));
  for (const GgufFile& file : gguf_files(listing)) {
    add(label_of(repository.name, file, listing), file.paths.front(), file.paths);
  }
  repository.other_files.insert(repository.other_files.end(), unclaimed.begin(), unclaimed.end());
}

bool is_of_revision(const CachedModel& model, const std::string& revision) {
  if (revision.empty() || revision == "main") return model.name.revision.empty();
  return model.commit == revision || model.references.contains(revision);
}

bool answers_to(const CachedModel& model, const std::string& quant) {
  if (quant.empty()) return true;
  return !model.entry.empty() &&
         entry_for(quant, {"", {{model.entry, {model.entry}}}}) == model.entry;
}

}  // namespace

CachedRepository CachedRepository::read(const fs::path& cache, const std::string& name) {
  CachedRepository repository{name, RepositoryCache(cache, name).folder()};
  for (const Snapshot& snapshot : snapshots_in(repository.folder))
    add_snapshot(snapshot, repository);
  const auto published = distinct_files(files_below(repository.folder / "snapshots"));
  for (const fs::path& blob : entries_of(repository.folder / "blobs")) {
    const auto own = distinct_files({blob});
    if (is_named_as_a_blob(blob) && (own.empty() || !published.contains(own.begin()->first))) {
      repository.unfinished.push_back(blob);
    }
  }
  return repository;
}

std::vector<CachedModel> CachedRepository::find(const ModelName& wanted) const {
  std::vector<CachedModel> exact;
  std::vector<CachedModel> loose;
  std::set<std::string> names;
  for (const CachedModel& model : models) {
    names.insert("\n  " + model.name.text());
    if (!is_of_revision(model, wanted.revision)) continue;
    if (model.name.quant == wanted.quant || model.entry == wanted.quant) exact.push_back(model);
    if (answers_to(model, wanted.quant)) loose.push_back(model);
  }
  const std::vector<CachedModel>& found = exact.empty() ? loose : exact;
  const bool several = std::ranges::any_of(
      found, [&](const CachedModel& model) { return model.entry != found[0].entry; });
  if (!found.empty() && !several) return found;
  std::string listed;
  for (const std::string& line : names) listed += line;
  if (several) refuse("{} could mean several models. Name one:{}", wanted.text(), listed);
  refuse("{} is not in the cache.{}{}", wanted.text(), listed.empty() ? "" : " These are:", listed);
}

std::vector<CachedRepository> cached_repositories(const fs::path& cache) {
  constexpr std::string_view start = "models--";
  std::vector<CachedRepository> repositories;
  for (const fs::path& folder : entries_of(cache)) {
    std::string name = folder.filename();
    const size_t between = name.find("--", start.size());
    if (!name.starts_with(start) || between == name.npos) continue;
    repositories.push_back(
        CachedRepository::read(cache, name.replace(between, 2, "/").substr(start.size())));
  }
  return repositories;
}

uint64_t bytes_on_disk(const std::vector<fs::path>& files) {
  uint64_t bytes = 0;
  for (const auto& [identity, size] : distinct_files(files)) bytes += size;
  return bytes;
}

}  // namespace spillway
