#include "state/page_file.hpp"

#include <xxhash.h>

#include <bit>
#include <cstring>

namespace spillway {

namespace {

struct PageHeader {
  std::array<char, 8> magic{'S', 'P', 'W', 'S', 'T', 'A', 'T', 'E'};
  uint32_t version = 1;
  uint32_t kind = 0;
  PrefixHash prefix{};
  uint32_t token_count = 0;
  uint32_t logged = 0;
  uint64_t page_bytes = 0;
  std::array<Token, SPW_PAGE_SLOTS> tokens{};
  uint64_t checksum = 0;
};
static_assert(sizeof(PageHeader) == 312 && std::endian::native == std::endian::little);

PageHeader header_of(const PageKey& key, uint32_t logged, std::span<const std::byte> page) {
  PageHeader header{.kind = static_cast<uint32_t>(key.kind),
                    .prefix = key.prefix,
                    .token_count = static_cast<uint32_t>(key.tokens.size()),
                    .logged = logged,
                    .page_bytes = page.size()};
  std::ranges::copy(key.tokens, header.tokens.begin());
  header.checksum = XXH3_64bits_withSeed(page.data(), page.size(),
                                         XXH3_64bits(&header, offsetof(PageHeader, checksum)));
  return header;
}

// Without waiting, should a pipe have taken the file's place.
spw::Descriptor open_page_file(const std::filesystem::path& path) {
  return spw::Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
}

bool read_next(const spw::Descriptor& file, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t done = read(file.get(), bytes.data(), bytes.size());
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return false;
    bytes = bytes.subspan(static_cast<size_t>(done));
  }
  return true;
}

std::optional<PageHeader> read_page_header(const spw::Descriptor& file) {
  const PageHeader usual;
  PageHeader header;
  const bool known = read_next(file, std::as_writable_bytes(std::span(&header, 1))) &&
                     header.magic == usual.magic && header.version == usual.version &&
                     header.kind < all_state_kinds.size() && header.token_count <= SPW_PAGE_SLOTS;
  return known ? std::optional(header) : std::nullopt;
}

// The system's cache is better spent on weights.
void leave_system_cache(int descriptor) { posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED); }

}  // namespace

void write_page_file(const WholeFile& file, const PageKey& key, uint32_t logged,
                     std::span<const std::byte> page) {
  const PageHeader header = header_of(key, logged, page);
  file.write_at(0, std::as_bytes(std::span(&header, 1)));
  file.write_at(sizeof header, page);
  file.require(fsync(file.descriptor()) == 0);
  leave_system_cache(file.descriptor());
}

uint64_t page_file_bytes(uint64_t content_bytes) { return sizeof(PageHeader) + content_bytes; }

std::optional<PageKey> read_page_key(const std::filesystem::path& path) {
  const auto header = read_page_header(open_page_file(path));
  if (!header) return std::nullopt;
  return PageKey{header->prefix,
                 static_cast<StateKind>(header->kind),
                 {header->tokens.begin(), header->tokens.begin() + header->token_count}};
}

std::optional<uint32_t> read_page_file(const std::filesystem::path& path, const PageKey& key,
                                       std::span<std::byte> page) {
  const spw::Descriptor file = open_page_file(path);
  const auto found = read_page_header(file);
  if (!found || found->logged > SPW_MOST_LOGGED || !read_next(file, page)) return std::nullopt;
  leave_system_cache(file.get());
  const PageHeader expected = header_of(key, found->logged, page);
  if (std::memcmp(&*found, &expected, sizeof expected) != 0) return std::nullopt;
  return found->logged;
}

}  // namespace spillway
