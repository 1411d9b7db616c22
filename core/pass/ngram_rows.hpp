#pragma once

#include "pass/pass.hpp"

namespace spillway {

// The table's row for each head of each of the pass's tokens. After the feeds are appended.
std::vector<uint64_t> ngram_rows(const NgramHash& hash, const Pass& pass);

}  // namespace spillway
