#include "state/state_directory.hpp"

#include <fmt/ranges.h>
#include <sys/file.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/units.hpp"
#include "state/page_file.hpp"

namespace spillway {

namespace {

namespace fs = std::filesystem;

// Each costs a read of its header, and saves less than a page of tokens.
constexpr size_t most_siblings = 256;

std::string hex_of(const PrefixHash& hash) { return fmt::format("{:02x}", fmt::join(hash, "")); }

// Nothing else is ever read or removed. A draft that a killed process left has its page's name too.
bool is_named_by_hash(const fs::path& path) {
  return path.filename().string().find_first_not_of("0123456789abcdef") == 2 * sizeof(PrefixHash);
}

// Another process may remove any of them meanwhile.
std::vector<fs::path> hashed_entries(const fs::path& folder, size_t most = SIZE_MAX) {
  std::vector<fs::path> paths;
  std::error_code gone;
  for (fs::directory_iterator next(folder, gone), end; next != end && paths.size() < most;
       next.increment(gone)) {
    if (is_named_by_hash(next->path())) paths.push_back(next->path());
  }
  return paths;
}

// In whole blocks, and one more for the file's folder.
uint64_t bytes_on_drive(uint64_t file_bytes) {
  return spw::round_up(file_bytes, page_bytes) + page_bytes;
}

void make_private_folder(const fs::path& path) {
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    fail("cannot create {}: {}.", path.string(), spw::error_text());
  }
}

void remove_page_file(const fs::path& path) {
  unlink(path.c_str());
  rmdir(path.parent_path().c_str());  // if it was the last
}

}  // namespace

StateDirectory::StateDirectory(const CacheDirectory& options)
    : root_(absolute(options.path) / "spillway-state"), most_bytes_(options.most_bytes) {
  std::error_code problem;
  create_directories(options.path, problem);
  if (problem) refuse("cannot use --cache-dir {}: {}.", options.path.string(), problem.message());
  struct stat folder {};
  if ((mkdir(root_.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
      stat(root_.c_str(), &folder) != 0 || access((root_ / ".").c_str(), R_OK | W_OK | X_OK) != 0) {
    refuse("cannot use --cache-dir {}: {}.", options.path.string(), spw::error_text());
  }
  if (folder.st_uid != geteuid() || (folder.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    refuse(
        "{} would hold what users wrote, and others can open it. Make it yours with mode 700, or "
        "choose another --cache-dir.",
        root_.string());
  }
}

fs::path StateDirectory::folder_of(const PageKey& key) const {
  return root_ / fmt::format("{}.{}", hex_of(key.prefix), static_cast<int>(key.kind));
}

fs::path StateDirectory::file_of(const PageKey& key) const {
  const PrefixHash name = hash_after(key.prefix, std::as_bytes(std::span(key.tokens)));
  return folder_of(key) / (hex_of(name) + ".page");
}

bool StateDirectory::contains(const PageKey& key) const {
  return access(file_of(key).c_str(), F_OK) == 0;
}

bool StateDirectory::contains_sibling(const PageKey& key) const {
  return access(folder_of(key).c_str(), F_OK) == 0;
}

std::vector<PageKey> StateDirectory::siblings(const PageKey& key) const {
  std::vector<PageKey> keys;
  for (const fs::path& path : hashed_entries(folder_of(key), most_siblings)) {
    const auto found = read_page_key(path);
    if (found && file_of(*found) == path) {
      keys.push_back(*found);
    } else if (path.extension() == ".page") {
      remove_page_file(path);
    }
  }
  return keys;
}

std::optional<uint32_t> StateDirectory::read(const PageKey& key, std::span<std::byte> page) const {
  const fs::path path = file_of(key);
  const auto logged = read_page_file(path, key, page);
  if (!logged) {
    debug("{} is gone or damaged, so its tokens are computed again.", path.string());
    remove_page_file(path);
  }
  return logged;
}

void StateDirectory::write(const PageKey& key, uint32_t logged, std::span<const std::byte> page,
                           Time used) {
  const uint64_t bytes = bytes_on_drive(page_file_bytes(page.size()));
  if (bytes > most_bytes_) {
    fail("a page takes {}, which is more than --cache-dir-size.", binary_size(bytes));
  }
  // The folders come first, since the file begins in one. They may go while it has no name.
  const auto make_folders = [&] {
    make_private_folder(root_);
    make_private_folder(folder_of(key));
  };
  make_folders();
  WholeFile file(file_of(key), S_IRUSR | S_IWUSR);
  write_page_file(file, key, logged, page);
  const spw::Descriptor ledger = lock_ledger();
  reserve(ledger, bytes);
  make_folders();
  file.commit();
  touch(key, used);
}

void StateDirectory::touch(const PageKey& key, Time used) const {
  std::error_code gone;
  last_write_time(file_of(key), used, gone);
}

void StateDirectory::remove(const PageKey& key) const { remove_page_file(file_of(key)); }

spw::Descriptor StateDirectory::lock_ledger() const {
  const fs::path path = root_ / "size";
  spw::Descriptor ledger(
      open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
  while (!ledger || flock(ledger.get(), LOCK_EX) != 0) {
    if (!ledger || errno != EINTR) fail("cannot lock {}: {}.", path.string(), spw::error_text());
  }
  return ledger;
}

// The ledger grows before a file appears and does not shrink when one goes, so it is too high if
// anything. Only a loss of power leaves it too low, and so each process counts once.
void StateDirectory::reserve(const spw::Descriptor& ledger, uint64_t bytes) {
  uint64_t taken = 0;
  const bool known = pread(ledger.get(), &taken, sizeof taken, 0) == sizeof taken;
  if (!known || !counted_ || taken > most_bytes_ - bytes) {
    // A sixteenth more goes, so that counting is rare.
    taken = remove_oldest_beyond(less(most_bytes_ - bytes, most_bytes_ / 16));
    counted_ = true;
  }
  taken += bytes;
  if (pwrite(ledger.get(), &taken, sizeof taken, 0) != sizeof taken) {
    fail("cannot write in {}: {}.", root_.string(), spw::error_text());
  }
}

uint64_t StateDirectory::remove_oldest_beyond(uint64_t bytes) const {
  std::vector<std::tuple<time_t, int64_t, uint64_t, std::string>> files;
  uint64_t taken = 0;
  for (const fs::path& folder : hashed_entries(root_)) {
    const std::vector<fs::path> paths = hashed_entries(folder);
    if (paths.empty()) rmdir(folder.c_str());
    for (const fs::path& path : paths) {
      struct stat file {};
      if (lstat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) continue;
      taken += bytes_on_drive(file.st_size);
      files.emplace_back(file.st_mtim.tv_sec, file.st_mtim.tv_nsec, file.st_size, path.string());
    }
  }
  std::ranges::sort(files);
  for (const auto& [seconds, nanoseconds, size, path] : files) {
    if (taken <= bytes) break;
    remove_page_file(path);
    taken -= bytes_on_drive(size);
  }
  return taken;
}

}  // namespace spillway
