// A model's file as storage plugins read it.
#pragma once

#include <linux/magic.h>
#include <sys/statfs.h>

#include <atomic>

#include "spillway/posix.hpp"

namespace spw {

inline constexpr uint64_t most_samples = 128;

// Pages spread evenly over a file, its first and last among them, by which to tell it from another.
inline std::vector<uint64_t> sample_offsets(uint64_t file_bytes, uint64_t most = most_samples) {
  const uint64_t pages = divide_up(file_bytes, page_bytes);
  std::vector<uint64_t> offsets(std::min(pages, most));
  for (size_t i = 1; i < offsets.size(); ++i) {
    offsets[i] = (pages - 1) * i / (offsets.size() - 1) * page_bytes;
  }
  return offsets;
}

// A regular file that must stay as it was when it was opened. Any thread may use a const one.
class File {
 public:
  explicit File(std::string path)
      // Without O_NONBLOCK, opening a named pipe would wait for a writer.
      : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_CLOEXEC | O_NONBLOCK)) {
    if (!descriptor_ || fstat(descriptor(), &opened_) != 0) {
      throw Failure(SPW_BAD_INPUT, "cannot open " + path_ + ": " + error_text());
    }
    if (!S_ISREG(opened_.st_mode)) throw Failure(SPW_BAD_INPUT, path_ + " is not a regular file");
    fcntl(descriptor(), F_SETFL, 0);
    struct statfs system {};
    if (fstatfs(descriptor(), &system) == 0) file_system_ = system.f_type;
    sampled_at_ns_ = change_time_ns(opened_);
    sample_ = sample();
  }

  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_.get(); }
  uint64_t bytes() const { return static_cast<uint64_t>(opened_.st_size); }
  uint64_t alignment() const { return alignment_; }
  int64_t file_system() const { return file_system_; }  // one of linux/magic.h
  bool in_ram() const { return file_system_ == TMPFS_MAGIC; }

  // Bypasses the page cache from now on, with reads aligned to a page. False where the file system
  // refuses, which some do only at the first read.
  bool go_direct() {
    const Mapping page = Mapping::anonymous(page_bytes);
    const bool direct = fcntl(descriptor(), F_SETFL, O_DIRECT) == 0 &&
                        (pread(descriptor(), page.data(), page_bytes, 0) >= 0 || errno != EINVAL);
    if (!direct) fcntl(descriptor(), F_SETFL, 0);
    alignment_ = direct ? page_bytes : 1;
    return direct;
  }

  // Continues short and interrupted reads. `out` has room for `count` rounded up to the alignment.
  void read(uint64_t offset, uint64_t count, std::byte* out) const {
    read_unchecked(offset, count, out);
    require_unchanged();
  }

  // The last page is short. Not for a file that has gone direct.
  std::vector<std::byte> page_at(uint64_t offset) const {
    std::vector<std::byte> page(std::min(page_bytes, bytes() - offset));
    read(offset, page.size(), page.data());
    return page;
  }

  // How far a read of `wanted` bytes got, from its byte count or negated errno. Throws when trying
  // again would not help.
  uint64_t progress(int64_t result, uint64_t offset, uint64_t wanted) const {
    if (result == -EINTR || result == -EAGAIN || result == -ECANCELED) return 0;
    // A file system that ends a direct read inside a page can also go on from there.
    if (result > 0) return std::min(static_cast<uint64_t>(result), wanted);
    require_size_and_time();
    throw Failure(SPW_FAILED,
                  "cannot read " + path_ + " at byte " + std::to_string(offset) + ": " +
                      (result < 0 ? error_text(static_cast<int>(-result)) : "it ends early"));
  }

  // Call it after reading: bytes of a file that was cut or rewritten meanwhile may be anything.
  void require_unchanged() const {
    // `cp -p` can rewrite a file and leave its modification time, though not its change time.
    // chmod and renaming move that too, so the content decides.
    const int64_t changed_ns = change_time_ns(require_size_and_time());
    const std::atomic_ref sampled_at_ns(sampled_at_ns_);
    if (changed_ns == sampled_at_ns) return;
    if (sample() != sample_) fail_as_modified();
    sampled_at_ns = changed_ns;
  }

 private:
  static constexpr uint64_t sampled_pages = 16;

  static int64_t change_time_ns(const struct stat& status) {
    return status.st_ctim.tv_sec * 1'000'000'000 + status.st_ctim.tv_nsec;
  }

  [[noreturn]] void fail_as_modified() const {
    throw Failure(SPW_FAILED, path_ + " was modified while in use. Start again.");
  }

  void read_unchecked(uint64_t offset, uint64_t count, std::byte* out) const {
    for (uint64_t done = 0; done < count;) {
      const ssize_t result = pread(descriptor(), out + done, round_up(count, alignment_) - done,
                                   static_cast<off_t>(offset + done));
      done += progress(result < 0 ? -errno : result, offset + done, count - done);
    }
  }

  size_t sample() const {
    const Mapping pages = Mapping::anonymous(sampled_pages * page_bytes);
    uint64_t filled = 0;
    for (const uint64_t offset : sample_offsets(bytes(), sampled_pages)) {
      const uint64_t count = std::min(page_bytes, bytes() - offset);
      read_unchecked(offset, count, pages.data() + filled);
      filled += count;
    }
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(pages.data()), filled});
  }

  struct stat require_size_and_time() const {
    struct stat now {};
    if (fstat(descriptor(), &now) != 0) {
      throw Failure(SPW_FAILED, "cannot read " + path_ + ": " + error_text());
    }
    if (now.st_size < opened_.st_size) {
      throw Failure(SPW_FAILED, path_ + " shrank from " + std::to_string(opened_.st_size) + " to " +
                                    std::to_string(now.st_size) +
                                    " bytes while in use. Restore it and start again.");
    }
    if (now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
      fail_as_modified();
    }
    return now;
  }

  std::string path_;
  Descriptor descriptor_;
  struct stat opened_ {};
  uint64_t alignment_ = 1;
  int64_t file_system_ = 0;
  size_t sample_ = 0;
  mutable int64_t sampled_at_ns_ = 0;  // the change time at which the sample last held
};

}  // namespace spw
