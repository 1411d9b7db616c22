#include "hub/cache.hpp"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <optional>
#include <random>
#include <set>

#include "base/error.hpp"
#include "base/units.hpp"

namespace spillway {

namespace {

namespace fs = std::filesystem;

std::optional<uint64_t> size_of_file(const fs::path& path) {
  std::error_code absent;
  const uint64_t bytes = fs::file_size(path, absent);
  return absent ? std::nullopt : std::optional(bytes);
}

// A name from which a rename replaces another at once. Among the blobs, one that a killed process
// leaves is taken for no file or branch of the repository.
fs::path draft_in(const fs::path& blobs) {
  return blobs / fmt::format("{:08x}.incomplete", std::random_device()());
}

void link_to_blob(const fs::path& blob, const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  const fs::path draft = draft_in(blob.parent_path());
  if (!error) fs::create_symlink(blob.lexically_relative(path.parent_path()), draft, error);
  // On a file system without links, such as exFAT, the snapshot holds the file itself.
  const bool has_no_links = error == std::errc::operation_not_permitted ||
                            error == std::errc::operation_not_supported ||
                            error == std::errc::function_not_supported;
  if (!error || has_no_links) fs::rename(has_no_links ? blob : draft, path, error);
  if (!error) return;
  const std::string cause = error.message();
  fs::remove(draft, error);
  fail("cannot create {}: {}.", path.string(), cause);
}

}  // namespace

std::string read_cached_text(const fs::path& path) {
  std::error_code absent;
  if (is_directory(path, absent)) return "";
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<fs::path> files_below(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::path& path : entries_of(folder)) {
    std::error_code error;
    const std::vector<fs::path> more =
        is_directory(symlink_status(path, error)) ? files_below(path) : std::vector{path};
    files.insert(files.end(), more.begin(), more.end());
  }
  return files;
}

RepositoryCache::RepositoryCache(fs::path root, std::string repository)
    : root_(std::move(root)),
      folder_(root_ / ("models--" + repository.replace(repository.find('/'), 1, "--"))) {}

fs::path RepositoryCache::blob(const RepositoryFile& file) const {
  return folder_ / "blobs" / file.hash;
}
fs::path RepositoryCache::partial(const RepositoryFile& file) const {
  return blob(file) += ".incomplete";
}
fs::path RepositoryCache::lock(const RepositoryFile& file) const {
  return root_ / ".locks" / folder_.filename() / (file.hash + ".lock");
}
fs::path RepositoryCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

bool RepositoryCache::has_blob(const RepositoryFile& file) const {
  return size_of_file(blob(file)) == file.bytes;
}

bool RepositoryCache::has_in_snapshot(const std::string& commit, const RepositoryFile& file) const {
  return size_of_file(snapshot(commit) / file.path) == file.bytes;
}

uint64_t RepositoryCache::begun_bytes(const RepositoryFile& file) const {
  return std::min(size_of_file(partial(file)).value_or(0), file.bytes);
}

uint64_t RepositoryCache::missing_bytes(const std::string& commit,
                                        const RepositoryFile& file) const {
  // In this order, a file that another process finishes meanwhile is still seen.
  const uint64_t begun = begun_bytes(file);
  return has_blob(file) || has_in_snapshot(commit, file) ? 0 : file.bytes - begun;
}

void RepositoryCache::prepare(uint64_t bytes) const {
  std::error_code error;
  // To huggingface_hub, a repository without `snapshots` is damaged.
  for (const fs::path& folder :
       {folder_ / "snapshots", folder_ / "blobs", lock({}).parent_path()}) {
    fs::create_directories(folder, error);
    if (error) {
      refuse("cannot create {}: {}. Set HF_HOME to a folder that you can write to.",
             folder.string(), error.message());
    }
  }
  const uint64_t room = fs::space(folder_ / "blobs", error).available;
  if (!error && room < bytes) {
    refuse(
        "the download needs {}, but {} has room for {}. Free some space, or set HF_HOME to a "
        "folder on another disk.",
        decimal_size(bytes), root_.string(), decimal_size(room));
  }
}

std::string RepositoryCache::commit_of(const std::string& revision) const {
  const fs::path reference = folder_ / "refs" / revision;
  return size_of_file(reference) ? read_cached_text(reference).substr(0, 40) : "";
}

void RepositoryCache::publish(const std::string& revision, const std::string& commit,
                              const std::vector<RepositoryFile>& files) const {
  // A commit names itself. It gets a reference only to keep a new snapshot from passing for main's.
  std::error_code error;
  const bool named =
      commit_of(revision) == commit || (revision == commit && exists(snapshot(commit), error));
  for (const RepositoryFile& file : files) {
    if (!has_in_snapshot(commit, file)) link_to_blob(blob(file), snapshot(commit) / file.path);
  }
  if (named) return;
  // A cache that is shared and read-only serves without this.
  const fs::path reference = folder_ / "refs" / revision;
  fs::create_directories(reference.parent_path(), error);
  const fs::path draft = draft_in(folder_ / "blobs");
  if ((std::ofstream(draft) << commit).flush()) fs::rename(draft, reference, error);
  fs::remove(draft, error);
}

std::vector<Listing> RepositoryCache::snapshots(const std::string& revision) const {
  const std::string own = commit_of(revision);
  std::multimap<fs::file_time_type, Listing, std::greater<>> by_age;
  std::error_code error;
  std::set<std::string> referenced;
  for (const auto& entry : fs::recursive_directory_iterator(folder_ / "refs", error)) {
    referenced.insert(commit_of(entry.path().lexically_relative(folder_ / "refs")));
  }
  for (const auto& folder : fs::directory_iterator(folder_ / "snapshots", error)) {
    Listing listing{folder.path().filename()};
    const bool current = listing.commit == own || listing.commit == revision;
    if (!current && (revision != "main" || referenced.contains(listing.commit))) continue;
    for (const auto& entry : fs::recursive_directory_iterator(folder, error)) {
      const std::string path = entry.path().lexically_relative(folder);
      if (const auto bytes = size_of_file(entry)) listing.files[path] = {path, *bytes};
    }
    const auto age = current ? fs::file_time_type::max() : folder.last_write_time(error);
    by_age.emplace(age, std::move(listing));
  }
  std::vector<Listing> listings;
  listings.reserve(by_age.size());
  for (auto& [age, listing] : by_age) listings.push_back(std::move(listing));
  return listings;
}

}  // namespace spillway
