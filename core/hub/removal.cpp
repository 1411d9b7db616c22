// huggingface_hub may make a repository's blob a link into a store that all repositories share:
//     blobs/.huggingface-shared-blobs  the layout's version
//     blobs/XX/HASH                    the bytes
//     blobs/XX/HASH.refs               the blobs that were linked to it, one to a line
//     blobs/XX/HASH.lock               held while such a link is made, or the bytes are removed
#include "hub/removal.hpp"

#include <sys/file.h>

#include <sstream>

#include "base/error.hpp"
#include "hub/cache.hpp"
#include "spillway/posix.hpp"

namespace spillway {

namespace {

namespace fs = std::filesystem;
using Places = std::set<fs::path>;

// The one name of a directory entry, which may itself be a link.
fs::path place_of(const fs::path& path) {
  std::error_code error;
  const fs::path folder = fs::weakly_canonical(path.parent_path(), error);
  return error ? path : folder / path.filename();
}

// Empty for what is no link.
fs::path target_of(const fs::path& link) {
  std::error_code no_link;
  const fs::path target = fs::read_symlink(link, no_link);
  return no_link ? fs::path() : place_of(link.parent_path() / target);
}

// All that the cache's links lead to or through, but for the links that are leaving.
Places places_in_use(const fs::path& cache, const Places& leaving) {
  Places used;
  for (const fs::path& repository : entries_of(cache)) {
    for (const char* part : {"snapshots", "blobs"}) {
      for (const fs::path& file : files_below(repository / part)) {
        fs::path next = target_of(file);
        if (next.empty() || leaving.contains(place_of(file))) continue;
        while (!next.empty() && used.insert(next).second) next = target_of(next);
      }
    }
  }
  return used;
}

// A list that cannot be read, or a link that cannot be looked at, keeps the bytes.
bool has_no_other_user(const fs::path& cache, const fs::path& shared, const Places& leaving) {
  const fs::path list = shared.string() + ".refs";
  if (access(list.c_str(), R_OK) != 0) return false;
  std::istringstream lines(read_cached_text(list));
  for (std::string line; std::getline(lines, line);) {
    std::error_code error;
    if (symlink_status(cache / line, error).type() == fs::file_type::none) return false;
    if (target_of(cache / line) == shared && !leaving.contains(place_of(cache / line)))
      return false;
  }
  return true;
}

// In the order of removal, so that no link is ever left leading nowhere.
struct Layers {
  Places files;
  Places blobs;
  Places shared;

  uint64_t bytes() const {
    uint64_t total = 0;
    for (const Places* places : {&files, &blobs, &shared}) {
      for (const fs::path& path : *places) {
        struct stat status {};
        const bool last =
            lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink == 1;
        total += last ? static_cast<uint64_t>(status.st_size) : 0;
      }
    }
    return total;
  }
};

// A link to anywhere but the repository's blobs, or from there to the shared store, is not
// followed.
Layers layers_to_remove(const fs::path& cache, const fs::path& repository,
                        const std::vector<fs::path>& files) {
  const fs::path blob_folder = place_of(repository / "blobs" / "any").parent_path();
  Layers layers;
  for (const fs::path& file : files) {
    const fs::path place = place_of(file);
    (place.parent_path() == blob_folder ? layers.blobs : layers.files).insert(place);
    if (const fs::path blob = target_of(file); blob.parent_path() == blob_folder)
      layers.blobs.insert(blob);
  }
  Places used = places_in_use(cache, layers.files);
  std::erase_if(layers.blobs, [&](const fs::path& blob) { return used.contains(blob); });

  const fs::path marker = place_of(cache / "blobs/.huggingface-shared-blobs");
  if (read_cached_text(marker) != "1\n") return layers;
  Places leaving = layers.files;
  leaving.insert(layers.blobs.begin(), layers.blobs.end());
  used = places_in_use(cache, leaving);
  for (const fs::path& blob : layers.blobs) {
    const fs::path shared = target_of(blob);
    if (shared.parent_path().parent_path() == marker.parent_path() && !used.contains(shared) &&
        has_no_other_user(cache, shared, leaving)) {
      layers.shared.insert(shared);
    }
  }
  return layers;
}

// One that cannot be opened is held by nobody who could write the blob as we may.
spw::Descriptor hold_lock(const fs::path& path) {
  spw::Descriptor lock(open(path.c_str(), O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0664));
  if (lock && flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    refuse("a download is using these files, and holds {}. Let it end, or stop it.", path.string());
  }
  return lock;
}

void remove_file(const fs::path& path) {
  if (unlink(path.c_str()) != 0 && errno != ENOENT) {
    fail("cannot remove {}: {}.", path.string(), spw::error_text());
  }
}

void remove_empty_folders(const fs::path& folder) {
  std::error_code error;
  if (!is_directory(symlink_status(folder, error))) return;
  for (const fs::path& entry : entries_of(folder)) remove_empty_folders(entry);
  rmdir(folder.c_str());
}

// To huggingface_hub, a reference to no snapshot is damage.
void forget_commit(const fs::path& repository, const std::string& commit) {
  for (const fs::path& reference : files_below(repository / "refs")) {
    if (read_cached_text(reference).substr(0, 40) == commit) remove_file(reference);
  }
  remove_file(repository / "trees" / (commit + ".json"));
  std::error_code error;
  fs::remove_all(repository / ".no_exist" / commit, error);
}

void tidy_repository(const fs::path& repository, const Places& removed) {
  for (const fs::path& snapshot : entries_of(repository / "snapshots")) {
    const std::string inside = place_of(snapshot).string() + "/";
    if (std::ranges::none_of(
            removed, [&](const fs::path& file) { return file.string().starts_with(inside); }))
      continue;
    if (files_below(snapshot).empty()) forget_commit(repository, snapshot.filename());
    remove_empty_folders(snapshot);
  }
  // So is a repository without `snapshots`, which therefore goes only with all else.
  if (files_below(repository).empty()) remove_empty_folders(repository);
}

}  // namespace

Removal::Removal(fs::path cache, const CachedRepository& repository, std::vector<fs::path> files)
    : cache_(std::move(cache)),
      folder_(repository.folder),
      files_(std::move(files)),
      has_unfinished_(std::ranges::find_first_of(files_, repository.unfinished) != files_.end()) {}

uint64_t Removal::bytes_to_free() const {
  return layers_to_remove(cache_, folder_, files_).bytes();
}

uint64_t Removal::carry_out() const {
  const fs::path lock_folder = cache_ / ".locks" / folder_.filename();
  const Layers before = layers_to_remove(cache_, folder_, files_);
  // The blobs of a model get their links only when the last has arrived.
  if (has_unfinished_) {
    for (const fs::path& lock : entries_of(lock_folder)) hold_lock(lock);
  }
  Places lock_paths;
  for (const fs::path& blob : before.blobs) {
    const std::string name = blob.filename();
    lock_paths.insert(lock_folder / (name.substr(0, name.find('.')) + ".lock"));
  }
  for (const fs::path& shared : before.shared) lock_paths.insert(shared.string() + ".lock");
  std::vector<spw::Descriptor> locks;
  for (const fs::path& path : lock_paths) locks.push_back(hold_lock(path));

  // A link may have been made before the locks were held.
  Layers layers = layers_to_remove(cache_, folder_, files_);
  std::erase_if(layers.blobs, [&](const fs::path& blob) { return !before.blobs.contains(blob); });
  if (layers.blobs != before.blobs) layers.shared.clear();
  std::erase_if(layers.shared,
                [&](const fs::path& shared) { return !before.shared.contains(shared); });
  const uint64_t bytes = layers.bytes();
  for (const fs::path& file : layers.files) remove_file(file);
  for (const fs::path& blob : layers.blobs) remove_file(blob);
  for (const fs::path& shared : layers.shared) {
    remove_file(shared);
    remove_file(shared.string() + ".refs");
  }
  tidy_repository(folder_, layers.files);
  return bytes;
}

}  // namespace spillway
