#include "pass/ngram_rows.hpp"

namespace spillway {

namespace {

using Ngram = std::array<uint64_t, NgramHash::most_tokens>;

// The token in `slot`, and then those before it.
Ngram ngram_at(const NgramHash& hash, const Sequence& sequence, int64_t slot) {
  const auto length = std::ssize(sequence.chain());
  Ngram ngram{};
  for (size_t back = 0; back < hash.longest; ++back) {
    Token token = hash.boundary;
    if (slot >= length) {
      const Branch& branch = sequence.branches()[slot - length];
      token = branch.token;
      slot = length + branch.parent;
    } else if (slot >= 0) {
      token = sequence.chain()[slot--];
    }
    if (hash.boundary_hides && back > 0 && token == hash.boundary) slot = -1;
    ngram[back] = hash.token_map.empty() ? token : hash.token_map[token];
  }
  return ngram;
}

}  // namespace

std::vector<uint64_t> ngram_rows(const NgramHash& hash, const Pass& pass) {
  std::vector<uint64_t> rows;
  for (const Feed& feed : pass.feeds) {
    const uint64_t end = feed.sequence->slots();
    for (uint64_t slot = end - feed.tokens(); slot < end; ++slot) {
      const Ngram ngram = ngram_at(hash, *feed.sequence, static_cast<int64_t>(slot));
      for (const NgramHash::Head& head : hash.heads) {
        uint64_t mixed = 0;
        for (size_t i = 0; i < head.multipliers.size(); ++i)
          mixed ^= ngram[i] * head.multipliers[i];
        rows.push_back(head.first_row + mixed % head.rows);
      }
    }
  }
  return rows;
}

}  // namespace spillway
