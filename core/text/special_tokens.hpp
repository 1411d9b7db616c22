#pragma once

#include <array>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/origin.hpp"
#include "text/vocabulary.hpp"

namespace spillway {

// Finds the tokens that are matched in the text as a whole, before it is cut into subwords.
class SpecialTokens {
 public:
  struct Entry {
    Token token = 0;
    Origin needs = Origin::program;
    AddedTokenRules rules;
    size_t prefix_bytes = 0;  // of the normalizer's mark, which anyone's space may stand for
  };
  using EncodePlain = std::function<void(std::string_view, std::span<const Origin>)>;

  void add(const std::string& spelling, const Entry& entry);
  bool empty() const { return entries_.empty(); }

  // Appends those that it finds to `tokens`, and hands the text between them to `encode_plain`.
  void split(std::string_view text, std::span<const Origin> origins, std::vector<Token>& tokens,
             const EncodePlain& encode_plain) const;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  using Entries = std::unordered_map<std::string, Entry, Hash, std::equal_to<>>;

  // The longest that starts `text` and that its bytes may spell.
  const Entries::value_type* find(std::string_view text, std::span<const Origin> origins) const;

  Entries entries_;
  std::array<std::set<size_t, std::greater<>>, 256> lengths_;  // by first byte
};

}  // namespace spillway
