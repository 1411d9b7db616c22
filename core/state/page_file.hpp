// One page of cached state in a file. docs/prefix-caching.md describes the format.
#pragma once

#include <filesystem>
#include <optional>

#include "base/whole_file.hpp"
#include "state/page_key.hpp"

namespace spillway {

// `logged` is how many of its last tokens a recurrent state has yet to settle.
void write_page_file(const WholeFile& file, const PageKey& key, uint32_t logged,
                     std::span<const std::byte> page);
uint64_t page_file_bytes(uint64_t content_bytes);

// What the header claims, which only `read_page_file` checks.
std::optional<PageKey> read_page_key(const std::filesystem::path& path);
// Returns `logged`, if the file is whole, of this version, and holds that very page.
std::optional<uint32_t> read_page_file(const std::filesystem::path& path, const PageKey& key,
                                       std::span<std::byte> page);

}  // namespace spillway
