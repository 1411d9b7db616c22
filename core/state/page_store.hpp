// Which page of cached state lies in which tier, and the copies, reads and writes that move it.
// In each tier the page that was used longest ago makes way.
#pragma once

#include "state/kv_cache.hpp"
#include "state/ram_pages.hpp"
#include "state/state_directory.hpp"

namespace spillway {

// A page of a sequence, on its way into the store or out of it.
struct KeyedPage {
  PageKey key;
  size_t index = 0;          // among the sequence's pages of tokens
  Page page;                 // empty unless it is on the device
  uint32_t logged = 0;       // the last tokens that a recurrent state has yet to settle
  Tier tier = Tier::device;  // that it came from
};

// One thread calls all of it, between passes. In a list of pages the first is worth most.
class PageStore {
 public:
  // `ram` outlives it, and shares its limit with the pages of `overflowing` that are in RAM. To the
  // store those are on the device. Without a directory, what leaves RAM is lost.
  PageStore(RamPages& ram, PagePool& overflowing, const std::optional<CacheDirectory>& directory);
  ~PageStore();

  // Of all that are held anywhere, the sibling that shares most of its tokens, or an empty key.
  PageKey nearest(const PageKey& wanted) const;
  // The most of its first tokens that are a held page's very tokens.
  size_t longest_exact(PageKey wanted) const;

  // Keeps those that are new, and starts to write them to the directory.
  void add(KvCache& cache, std::span<const KeyedPage> pages);
  // Marks them as used, and fills in those that are on the device.
  void hold(std::span<KeyedPage> pages);
  // Starts to read those that are only on the drive, as far as RAM has room. Returns the last read.
  std::shared_future<void> prefetch(KvCache& cache, std::span<KeyedPage> pages);
  // Fills in the others, for which the cache must have free pages. Later kernels wait for the
  // copies. Returns the first page that is gone or damaged, or null.
  const KeyedPage* load(KvCache& cache, std::span<KeyedPage> pages);

  // Moves a page from the device to RAM, or drops it. False if there is none. One that a sequence
  // holds too frees nothing now, and is taken only `even_if_shared`.
  bool spill_oldest(const KvCache& cache, bool even_if_shared);
  // However much has overflowed, it keeps `least`.
  void limit_ram(uint64_t bytes, uint64_t least);
  // After a failure, when pages on the device may be half moved.
  void forget_device();

 private:
  struct Entry {
    const PageKey* key = nullptr;
    KvCache* cache = nullptr;
    Page page;
    RamPage ram;
    uint32_t logged = 0;
    uint64_t used = 0;
    Tier tier = Tier::device;  // the slowest since it was last loaded
    bool unreadable = false;   // set by its transfer

    uint64_t bytes() const { return cache->shape().pages[key->kind].bytes(); }
    // Waits for any read.
    bool is_sound() const;
  };
  using ByAge = std::map<uint64_t, Entry*>;
  struct Drive {
    explicit Drive(const CacheDirectory& options) : directory(options) {}

    StateDirectory directory;
    bool warned = false;
    WorkQueue readers{4};
    WorkQueue writer{1};
  };

  Entry* find(const PageKey& key);
  Entry& insert(KvCache& cache, const PageKey& key);
  Entry& keep(KvCache& cache, const KeyedPage& page);
  void erase(Entry& entry);
  // Each change of an entry's tiers or age lies between these two.
  void unlist(const Entry& entry);
  void list(Entry& entry);
  void touch(Entry& entry);

  // Pages that are only in RAM make way if they were last used before `used`.
  bool take_ram(Entry& entry, uint64_t used);
  bool evict_from_ram(uint64_t used);
  void follow_overflow();
  void copy(Entry& entry, const spw_copy& copy);
  bool copy_to_ram(Entry& entry, uint64_t used);
  void copy_to_device(Entry& entry);
  bool start_read(KvCache& cache, const PageKey& key);
  void start_writes(std::span<const PageKey> keys);

  RamPages& ram_;
  PagePool& overflowing_;
  uint64_t ram_limit_ = 0;
  uint64_t least_ram_ = 0;
  uint64_t overflow_bytes_ = 0;  // when the limit was last applied
  std::map<PageKey, Entry> entries_;
  std::map<const KvCache*, ByAge> on_device_;
  ByAge also_in_ram_;
  ByAge only_in_ram_;
  uint64_t clock_ = 0;
  uint64_t held_since_ = 0;          // the clock at the last `hold`
  std::vector<PageKey> superseded_;  // by longer pages, in the last `add`
  std::optional<Drive> drive_;
};

}  // namespace spillway
