#include <algorithm>
#include <array>
#include <future>
#include <list>

#include "base/units.hpp"
#include "conformance/policies.hpp"
#include "plugin/pages.hpp"

namespace spillway::conformance {

namespace {

constexpr std::array<uint64_t, 7> allocation_sizes{
    1, page_bytes - 1, page_bytes, page_bytes + 1, 2 * MiB - 1, 2 * MiB + 1, 8 * MiB - 100};

void gives_whole_pages(const PluginFactory& create) {
  const PageSource source(create());
  for (const uint64_t bytes : allocation_sizes) {
    const uint64_t footprint = source.footprint(bytes);
    if (footprint < bytes || footprint % page_bytes != 0) {
      fail("{} bytes have the footprint {}, which is not enough whole pages.", bytes, footprint);
    }
    const Pages pages(bytes, source);
    if (pages.data() == nullptr || reinterpret_cast<uintptr_t>(pages.data()) % page_bytes != 0) {
      fail("an allocation of {} bytes does not start at a page.", bytes);
    }
  }
}

// All are filled before any is read, so an overlap shows.
void fill_and_read_back(const PageSource& source, int first_mark) {
  std::list<Pages> held;
  int mark = first_mark;
  for (const uint64_t bytes : allocation_sizes) {
    const Pages& pages = held.emplace_back(bytes, source);
    std::fill_n(pages.data(), pages.size(), static_cast<std::byte>(mark++));
  }
  mark = first_mark;
  for (const Pages& pages : held) {
    const std::span bytes(pages.data(), pages.size());
    if (std::ranges::count(bytes, static_cast<std::byte>(mark++)) != std::ssize(bytes)) {
      fail("the footprint of {} bytes overlaps another allocation.", bytes.size());
    }
  }
}

void keeps_allocations_apart(const PluginFactory& create) {
  fill_and_read_back(PageSource(create()), 1);
}

void serves_threads_at_once(const PluginFactory& create) {
  const PageSource source(create());
  std::vector<std::future<void>> threads;
  for (const int mark : {10, 20, 30, 40}) {
    threads.push_back(std::async(std::launch::async, fill_and_read_back, source, mark));
  }
  for (auto& thread : threads) thread.get();
}

void fails_beyond_the_address_space(const PluginFactory& create) {
  const PageSource source(create());
  spw_error error{};
  const auto allocate = [&] { const Pages pages(uint64_t{1} << 60U, source); };
  if (spw::guard(&error, allocate) == SPW_OK) fail("an allocation of 2^60 bytes did not fail.");
  if (error.message[0] == '\0') fail("a failed allocation comes without a message.");
  fill_and_read_back(source, 1);
}

}  // namespace

std::span<const PolicyCase> memory_cases() {
  static constexpr PolicyCase cases[] = {
      {"GivesWholeAlignedPages", gives_whole_pages},
      {"KeepsFootprintsApart", keeps_allocations_apart},
      {"ServesThreadsAtOnce", serves_threads_at_once},
      {"FailsAnImpossibleSizeAndRecovers", fails_beyond_the_address_space},
  };
  return cases;
}

}  // namespace spillway::conformance
