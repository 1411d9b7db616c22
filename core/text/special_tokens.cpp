#include "text/special_tokens.hpp"

#include <utf8proc.h>

#include <algorithm>

#include "text/utf8.hpp"

namespace spillway {
namespace {

// `text` is not empty.
Utf8Character last_character(std::string_view text) {
  for (size_t bytes = 1; bytes <= std::min<size_t>(text.size(), 4); ++bytes) {
    const Utf8Character found = first_character(text.substr(text.size() - bytes));
    if (found.whole() && found.bytes == bytes) return found;
  }
  return {Utf8Character::State::invalid, 1};
}

// Unicode's White_Space.
bool is_space(const Utf8Character& character) {
  const char32_t code = character.code;
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return character.whole() &&
         ((code >= '\t' && code <= '\r') || code == 0x85 ||
          (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP));
}

// \w, as in annex C of Unicode Technical Standard 18.
bool is_in_word(const Utf8Character& character) {
  const char32_t code = character.code;
  const auto within = [code](char32_t first, char32_t last) {
    return code >= first && code <= last;
  };
  const bool joiner = within(0x200C, 0x200D);
  const bool enclosed_letter = within(0x24B6, 0x24E9) || within(0x1F130, 0x1F149) ||
                               within(0x1F150, 0x1F169) || within(0x1F170, 0x1F189);
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return character.whole() &&
         ((category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
          category == UTF8PROC_CATEGORY_PC || joiner || enclosed_letter);
}

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_in_word(last_character(before))) ||
         (!after.empty() && is_in_word(first_character(after)));
}

std::string_view without_leading_spaces(std::string_view text) {
  while (!text.empty() && is_space(first_character(text))) {
    text.remove_prefix(first_character(text).bytes);
  }
  return text;
}

std::string_view without_trailing_spaces(std::string_view text) {
  while (!text.empty() && is_space(last_character(text))) {
    text.remove_suffix(last_character(text).bytes);
  }
  return text;
}

}  // namespace

void SpecialTokens::add(const std::string& spelling, const Entry& entry) {
  entries_[spelling] = entry;
  lengths_[static_cast<uint8_t>(spelling[0])].insert(spelling.size());
}

const SpecialTokens::Entries::value_type* SpecialTokens::find(
    std::string_view text, std::span<const Origin> origins) const {
  for (const size_t length : lengths_[static_cast<uint8_t>(text[0])]) {
    if (length > text.size()) continue;
    const auto found = entries_.find(text.substr(0, length));
    if (found == entries_.end()) continue;
    const Entry& entry = found->second;
    if (std::ranges::min(origins.first(length).subspan(entry.prefix_bytes)) >= entry.needs) {
      return &*found;
    }
  }
  return nullptr;
}

void SpecialTokens::split(std::string_view text, std::span<const Origin> origins,
                          std::vector<Token>& tokens, const EncodePlain& encode_plain) const {
  size_t start = 0;  // of the text that is not yet encoded
  const auto encode = [&](std::string_view plain) {
    if (!plain.empty()) encode_plain(plain, origins.subspan(start, plain.size()));
  };
  for (size_t at = 0; at < text.size();) {
    const auto* found = find(text.substr(at), origins.subspan(at));
    const std::string_view before = text.substr(0, at);
    if (found == nullptr || (found->second.rules.single_word &&
                             touches_word(before, text.substr(at + found->first.size())))) {
      ++at;
      continue;
    }
    const auto& [spelling, entry] = *found;
    at += spelling.size();
    encode(entry.rules.lstrip ? without_trailing_spaces(before.substr(start))
                              : before.substr(start));
    tokens.push_back(entry.token);
    if (entry.rules.rstrip) at = text.size() - without_leading_spaces(text.substr(at)).size();
    start = at;
  }
  encode(text.substr(start));
}

}  // namespace spillway
