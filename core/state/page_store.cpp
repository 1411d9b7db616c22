#include "state/page_store.hpp"

#include <algorithm>
#include <cstring>

#include "base/log.hpp"

namespace spillway {

bool PageStore::Entry::is_sound() const {
  if (tier == Tier::storage) ram.wait();
  return !unreadable;
}

PageStore::PageStore(RamPages& ram, PagePool& overflowing,
                     const std::optional<CacheDirectory>& directory)
    : ram_(ram), overflowing_(overflowing) {
  if (directory) drive_.emplace(*directory);
}

PageStore::~PageStore() {
  drive_.reset();
  forget_device();
  while (!entries_.empty()) erase(entries_.begin()->second);
}

PageKey PageStore::nearest(const PageKey& wanted) const {
  PageKey best;
  const auto consider = [&](const PageKey& key) {
    if (wanted.common_tokens(key) > wanted.common_tokens(best)) best = key;
  };
  const auto next = entries_.lower_bound(wanted);
  if (next != entries_.end()) consider(next->first);
  if (next != entries_.begin()) consider(std::prev(next)->first);
  if (!drive_ || wanted.common_tokens(best) == wanted.tokens.size()) return best;
  if (drive_->directory.contains(wanted)) return wanted;
  std::ranges::for_each(drive_->directory.siblings(wanted), consider);
  return best;
}

size_t PageStore::longest_exact(PageKey wanted) const {
  const auto first = entries_.lower_bound({wanted.prefix, wanted.kind});
  const bool in_memory = first != entries_.end() && first->first.is_sibling_of(wanted);
  const bool on_drive = drive_ && drive_->directory.contains_sibling(wanted);
  for (; (in_memory || on_drive) && !wanted.tokens.empty(); wanted.tokens.pop_back()) {
    if (entries_.contains(wanted) || (on_drive && drive_->directory.contains(wanted))) {
      return wanted.tokens.size();
    }
  }
  return 0;
}

PageStore::Entry* PageStore::find(const PageKey& key) {
  const auto found = entries_.find(key);
  return found != entries_.end() ? &found->second : nullptr;
}

PageStore::Entry& PageStore::insert(KvCache& cache, const PageKey& key) {
  auto& [own_key, entry] = *entries_.try_emplace(key).first;
  entry.key = &own_key;
  entry.cache = &cache;
  entry.used = ++clock_;
  return entry;
}

void PageStore::erase(Entry& entry) {
  unlist(entry);
  ram_.give_back(entry.ram);
  entries_.erase(entries_.find(*entry.key));
}

void PageStore::unlist(const Entry& entry) {
  for (ByAge* ages : {&on_device_[entry.cache], &also_in_ram_, &only_in_ram_}) {
    ages->erase(entry.used);
  }
}

void PageStore::list(Entry& entry) {
  if (entry.page) on_device_[entry.cache][entry.used] = &entry;
  if (entry.ram) (entry.page ? also_in_ram_ : only_in_ram_)[entry.used] = &entry;
}

void PageStore::touch(Entry& entry) {
  unlist(entry);
  entry.used = ++clock_;
  list(entry);
}

// A page of keys and values serves every start of its tokens too, and a recurrent state does not.
PageStore::Entry& PageStore::keep(KvCache& cache, const KeyedPage& page) {
  const PageKey& key = page.key;
  const bool serves_starts = key.kind != StateKind::recurrent;
  if (const auto next = entries_.lower_bound(key); next != entries_.end()) {
    const bool serves = key.common_tokens(next->first) == key.tokens.size() &&
                        (serves_starts || next->first.tokens == key.tokens);
    if (serves && next->second.is_sound()) return next->second;
    if (serves) erase(next->second);
  }
  if (const auto next = entries_.lower_bound(key); serves_starts && next != entries_.begin()) {
    auto& [start, entry] = *std::prev(next);
    if (key.common_tokens(start) == start.tokens.size() && !is_pending(entry.ram.transfer)) {
      superseded_.push_back(start);
      erase(entry);
    }
  }
  Entry& entry = insert(cache, key);
  entry.page = page.page;
  entry.logged = page.logged;
  return entry;
}

void PageStore::add(KvCache& cache, std::span<const KeyedPage> pages) {
  std::vector<PageKey> kept(pages.size());
  superseded_.clear();
  for (size_t i = pages.size(); i-- > 0;) {
    Entry& entry = keep(cache, pages[i]);
    touch(entry);
    if (drive_) kept[i] = *entry.key;
  }
  if (drive_) start_writes(kept);
}

void PageStore::hold(std::span<KeyedPage> pages) {
  held_since_ = clock_ + 1;
  for (size_t i = pages.size(); i-- > 0;) {
    KeyedPage& page = pages[i];
    Entry* const entry = find(page.key);
    if (entry == nullptr) continue;
    touch(*entry);
    if (!entry->page) continue;
    page.page = entry->page;
    page.logged = entry->logged;
    page.tier = std::max(entry->tier, entry->page.in_ram() ? Tier::ram : Tier::device);
  }
}

std::shared_future<void> PageStore::prefetch(KvCache& cache, std::span<KeyedPage> pages) {
  hold(pages);
  std::shared_future<void> last;
  for (const KeyedPage& page : pages) {
    if (find(page.key) != nullptr) continue;
    if (!start_read(cache, page.key)) break;
    last = find(page.key)->ram.transfer;
  }
  return last;
}

const KeyedPage* PageStore::load(KvCache& cache, std::span<KeyedPage> pages) {
  const auto fill_in = [&](KeyedPage& page, Entry& entry) {
    if (!entry.page) copy_to_device(entry);
    page.page = entry.page;
    page.logged = entry.logged;
    page.tier = entry.tier;
    follow_overflow();
  };
  // Those in RAM go first, so that reads may take their slots.
  for (KeyedPage& page : pages) {
    Entry* const entry = find(page.key);
    if (!page.page && entry != nullptr && entry->is_sound()) fill_in(page, *entry);
  }
  const auto is_coming = [&](const KeyedPage& page) {
    return page.page || find(page.key) != nullptr || start_read(cache, page.key);
  };
  size_t coming = 0;
  for (KeyedPage& page : pages) {
    while (coming < pages.size() && is_coming(pages[coming])) ++coming;
    if (page.page) continue;
    Entry* const entry = find(page.key);
    if (entry == nullptr) return &page;
    if (!entry->is_sound()) {
      erase(*entry);
      return &page;
    }
    fill_in(page, *entry);
  }
  for (const KeyedPage& page : pages) {
    if (Entry* const entry = find(page.key); entry != nullptr && entry->page) {
      entry->tier = Tier::device;
    }
  }
  return nullptr;
}

bool PageStore::spill_oldest(const KvCache& cache, bool even_if_shared) {
  const ByAge& ages = on_device_[&cache];
  auto oldest =
      std::ranges::find_if(ages, [](const auto& age) { return !age.second->page.shared(); });
  if (oldest == ages.end() && even_if_shared) oldest = ages.begin();
  if (oldest == ages.end()) return false;
  Entry& entry = *oldest->second;
  if (copy_to_ram(entry, entry.used)) {
    unlist(entry);
    entry.page = {};
    entry.tier = Tier::ram;
    list(entry);
  } else {
    erase(entry);
  }
  follow_overflow();
  return true;
}

void PageStore::limit_ram(uint64_t bytes, uint64_t least) {
  ram_limit_ = bytes;
  least_ram_ = least;
  overflow_bytes_ = overflowing_.overflow().bytes();
  ram_.set_limit(std::max(less(bytes, overflow_bytes_), least));
  while (!ram_.shrink_to_limit() && evict_from_ram(UINT64_MAX)) {
  }
}

// So a long conversation goes from the one to the other without ever being in RAM twice.
void PageStore::follow_overflow() {
  overflowing_.free_spare_ram();
  if (overflowing_.overflow().bytes() != overflow_bytes_) limit_ram(ram_limit_, least_ram_);
}

// A copy in RAM is sound if the device has finished it.
void PageStore::forget_device() {
  bool copies_landed = true;
  try {
    if (!entries_.empty()) finish_all(ram_.devices());
  } catch (const Failure& failure) {
    debug("the device failed while cached state was being copied: {}", failure.what());
    copies_landed = false;
  }
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next++->second;
    if (!entry.ram || !copies_landed) {
      erase(entry);
      continue;
    }
    unlist(entry);
    entry.page = {};
    entry.tier = std::max(entry.tier, Tier::ram);
    list(entry);
  }
}

bool PageStore::take_ram(Entry& entry, uint64_t used) {
  while (!ram_.take(entry.ram, entry.bytes())) {
    if (!evict_from_ram(used)) return false;
  }
  return true;
}

// A copy of what is on the device costs least, unless the drive has yet to take it.
bool PageStore::evict_from_ram(uint64_t used) {
  auto copy = std::ranges::find_if(
      also_in_ram_, [](const auto& age) { return !is_pending(age.second->ram.transfer); });
  if (copy == also_in_ram_.end()) {
    if (!only_in_ram_.empty() && only_in_ram_.begin()->first < used) {
      erase(*only_in_ram_.begin()->second);
      return true;
    }
    if (also_in_ram_.empty()) return false;
    copy = std::prev(also_in_ram_.end());  // the first in line for the drive
  }
  Entry& entry = *copy->second;
  unlist(entry);
  ram_.give_back(entry.ram);
  list(entry);
  return true;
}

void PageStore::copy(Entry& entry, const spw_copy& copy) {
  Device& device = entry.cache->pool(entry.key->kind).device();
  LinkQueue& link = device.link;
  try {
    entry.ram.pool->block(entry.ram.index)->pin_once(ram_.devices());
    entry.ram.slot().hand_to(device);
    if (copy.direction == SPW_COPY_TO_HOST && entry.page.in_ram()) {
      link.finish();
      std::memcpy(copy.destination, copy.source, copy.row_bytes);
    } else {
      entry.ram.slot().copied = copy_between_kernels(link, copy);
    }
  } catch (...) {
    erase(entry);
    link.finish();
    throw;
  }
}

bool PageStore::copy_to_ram(Entry& entry, uint64_t used) {
  if (entry.ram) return true;
  if (!take_ram(entry, used)) return false;
  copy(entry, make_copy(SPW_COPY_TO_HOST, entry.ram.data(), entry.page.address(), entry.bytes()));
  list(entry);
  return true;
}

void PageStore::copy_to_device(Entry& entry) {
  Page page = entry.cache->pool(entry.key->kind).allocate_to_fill();
  copy(entry, make_copy(SPW_COPY_TO_DEVICE, page.address(), entry.ram.data(), entry.bytes()));
  unlist(entry);
  entry.page = std::move(page);
  list(entry);
}

bool PageStore::start_read(KvCache& cache, const PageKey& key) {
  if (!drive_) return false;
  Entry& entry = insert(cache, key);
  entry.tier = Tier::storage;
  entry.unreadable = true;
  try {
    if (!take_ram(entry, held_since_)) {
      erase(entry);
      return false;
    }
    entry.ram.transfer =
        drive_->readers.submit([&entry, page = std::span(entry.ram.data(), entry.bytes()),
                                &directory = drive_->directory, slot = entry.ram.slot()] {
          slot.reached(slot.copied, true);
          const auto logged = directory.read(*entry.key, page);
          entry.logged = logged.value_or(0);
          entry.unreadable = !logged;
        });
  } catch (...) {
    erase(entry);
    throw;
  }
  list(entry);
  return true;
}

// Each file is made a little older than the one before, so that a conversation leaves from its end.
void PageStore::start_writes(std::span<const PageKey> keys) {
  Drive& drive = *drive_;
  const auto time_of = [now = StateDirectory::Time::clock::now()](size_t index) {
    return now - std::chrono::microseconds(index);
  };
  drive.writer.submit([&drive, time_of, keys = std::vector(keys.begin(), keys.end())] {
    for (size_t i = 0; i < keys.size(); ++i) drive.directory.touch(keys[i], time_of(i));
  });
  for (size_t i = 0; i < keys.size(); ++i) {
    Entry* const entry = find(keys[i]);
    if (entry == nullptr || is_pending(entry->ram.transfer) || drive.directory.contains(keys[i]) ||
        !copy_to_ram(*entry, UINT64_MAX)) {
      continue;
    }
    const auto used = time_of(i);
    entry->ram.transfer =
        drive.writer.submit([&drive, entry, page = std::span(entry->ram.data(), entry->bytes()),
                             slot = entry->ram.slot(), used] {
          try {
            slot.reached(slot.copied, true);
            drive.directory.write(*entry->key, entry->logged, page, used);
          } catch (const std::exception& failure) {
            if (!std::exchange(drive.warned, true)) {
              warn("some of what was computed will not outlast this run: {}", failure.what());
            }
          }
        });
  }
  drive.writer.submit([&drive, keys = std::move(superseded_)] {
    for (const PageKey& key : keys) drive.directory.remove(key);
  });
}

}  // namespace spillway
