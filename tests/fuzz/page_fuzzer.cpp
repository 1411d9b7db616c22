// An input is a file of a cache directory.
#include <fstream>

#include "harness.hpp"
#include "state/page_file.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace spillway;
  using namespace spillway::fuzz;
  // The reader follows no link, so a file in memory would not do.
  const auto path =
      std::filesystem::temp_directory_path() / fmt::format("spillway-fuzz-{}.page", getpid());
  std::ofstream(path, std::ios::binary) << as_text(data, size);
  if (const std::optional<PageKey> key = read_page_key(path)) {
    require(key->tokens.size() <= SPW_PAGE_SLOTS &&
            std::ranges::count(all_state_kinds, key->kind) == 1);
    std::vector<std::byte> page(size - page_file_bytes(0));
    require(read_page_file(path, *key, page).value_or(0) <= SPW_MOST_LOGGED);
    page.emplace_back();
    require(!read_page_file(path, *key, page));
  }
  remove(path);
  return 0;
}
