#include "pass/ngram_rows.hpp"

namespace spillway {

namespace {

// Entry n is the hash of the token in `slot` and the n before it.
void hash_path(const NgramHash& hash, const Sequence& sequence, int64_t slot,
               std::span<uint64_t> hashes) {
  const auto length = std::ssize(sequence.chain());
  uint64_t mixed = 0;
  for (size_t back = 0; back < hashes.size(); ++back) {
    Token token = hash.boundary;
    if (slot >= length) {
      const Branch& branch = sequence.branches()[slot - length];
      token = branch.token;
      slot = length + branch.parent;
    } else if (slot >= 0) {
      token = sequence.chain()[slot--];
    }
    if (back > 0 && token == hash.boundary) slot = -1;
    hashes[back] = mixed ^= static_cast<uint64_t>(token) * hash.multipliers[back];
  }
}

}  // namespace

std::vector<uint64_t> ngram_rows(const NgramHash& hash, const Pass& pass) {
  std::vector<uint64_t> rows;
  std::vector<uint64_t> hashes(hash.multipliers.size());
  for (const Feed& feed : pass.feeds) {
    const uint64_t end = feed.sequence->slots();
    for (uint64_t slot = end - feed.tokens(); slot < end; ++slot) {
      hash_path(hash, *feed.sequence, static_cast<int64_t>(slot), hashes);
      for (const NgramHash::Head& head : hash.heads) {
        rows.push_back(head.first_row + hashes[head.tokens - 1] % head.rows);
      }
    }
  }
  return rows;
}

}  // namespace spillway
