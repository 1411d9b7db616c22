#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace spillway {

// What is left, or 0.
inline uint64_t less(uint64_t bytes, uint64_t taken) { return bytes > taken ? bytes - taken : 0; }

inline constexpr uint64_t KiB = 1024;
inline constexpr uint64_t MiB = 1024 * KiB;
inline constexpr uint64_t GiB = 1024 * MiB;
// Of RAM, and what direct reads from a drive are aligned to.
inline constexpr uint64_t page_bytes = 4096;

// Reads "0", "200KiB", "1.5 GB" or "24G". KB, MB, GB and TB are decimal; a bare K, M, G or T is
// binary, as memory is sold.
std::optional<uint64_t> parse_size(std::string_view text);

// "23.4 GiB", for memory.
std::string binary_size(uint64_t bytes);
// "22.1 GB", for files and traffic.
std::string decimal_size(uint64_t bytes);

// A monotonic clock.
uint64_t now_ns();
inline double seconds_since(uint64_t start_ns) {
  return static_cast<double>(now_ns() - start_ns) * 1e-9;
}

}  // namespace spillway
