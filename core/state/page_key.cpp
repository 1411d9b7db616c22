#include "state/page_key.hpp"

#include <openssl/sha.h>

#include <algorithm>

#include "base/error.hpp"
#include "state/sequence.hpp"

namespace spillway {

PrefixHash hash_after(const PrefixHash& before, std::span<const std::byte> more) {
  std::vector<uint8_t> input(before.size() + more.size());
  std::ranges::copy(before, input.begin());
  std::ranges::copy(more, reinterpret_cast<std::byte*>(input.data() + before.size()));
  std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
  if (SHA256(input.data(), input.size(), digest.data()) == nullptr) {
    fail("OpenSSL cannot compute SHA-256.");
  }
  PrefixHash hash;
  std::copy_n(digest.begin(), hash.size(), hash.begin());
  return hash;
}

size_t PageKey::common_tokens(const PageKey& other) const {
  return is_sibling_of(other) ? common_prefix(tokens, other.tokens) : 0;
}

}  // namespace spillway
