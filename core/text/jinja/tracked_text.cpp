#include "text/jinja/tracked_text.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "text/utf8.hpp"

namespace spillway::jinja {
namespace {

// As str.isspace.
bool is_python_space(std::string_view character) {
  const char32_t code = first_character(character).code;
  return (code >= 0x09 && code <= 0x0D) || (code >= 0x1C && code <= 0x20) || code == 0x85 ||
         code == 0xA0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 ||
         code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
}

std::string_view character_at(std::string_view text, size_t at) {
  return text.substr(at, first_character(text.substr(at)).bytes);
}

std::string_view character_before(std::string_view text, size_t end) {
  size_t start = end - 1;
  while (start > 0 && end - start < 4 && (text[start] & 0xC0) == 0x80) --start;
  const std::string_view character = character_at(text, start);
  return start + character.size() == end ? character : text.substr(end - 1, 1);
}

}  // namespace

void Text::make_room(size_t bytes) const {
  if (size() + bytes > max_text_bytes)
    refuse("it makes over {} MiB of text", max_text_bytes >> 20U);
  Budget::spend_on_bytes(bytes);
}

void Text::append(std::string_view bytes, Origin origin) {
  make_room(bytes.size());
  bytes_ += bytes;
  origins_.resize(size(), origin);
}

void Text::append(const Text& other, size_t start, size_t bytes) {
  const auto origins = other.origins().subspan(start, std::min(bytes, other.size() - start));
  make_room(origins.size());
  bytes_ += other.view().substr(start, bytes);
  origins_.insert(origins_.end(), origins.begin(), origins.end());
}

Text Text::slice(size_t start, size_t bytes) const {
  Text part;
  part.append(*this, start, bytes);
  return part;
}

size_t Text::find(std::string_view needle, size_t start) const {
  // Unlike std::string::find, memmem takes linear time.
  const void* match = memmem(bytes_.data() + start, size() - start, needle.data(), needle.size());
  const size_t at = match != nullptr ? static_cast<const char*>(match) - bytes_.data() : npos;
  Budget::spend_on_bytes(std::min(at, size()) - start + needle.size());
  return at;
}

Vector<uint32_t> Text::character_offsets() const {
  Budget::spend_on_bytes(4 * size());
  Vector<uint32_t> offsets;
  offsets.reserve(size() + 1);
  for (size_t at = 0; at < size(); at += character_at(bytes_, at).size()) offsets.push_back(at);
  offsets.push_back(size());
  return offsets;
}

Text Text::strip(Side side, std::optional<std::string_view> characters) const {
  const auto stripped = [&](std::string_view character) -> size_t {
    Budget::spend_on_bytes(characters.value_or("").size());
    const bool goes = characters ? characters->find(character) != npos : is_python_space(character);
    return goes ? character.size() : 0;
  };
  size_t start = 0;
  size_t end = size();
  for (size_t bytes = 1; side != Side::right && start < end && bytes > 0; start += bytes) {
    bytes = stripped(character_at(bytes_, start));
  }
  for (size_t bytes = 1; side != Side::left && start < end && bytes > 0; end -= bytes) {
    bytes = std::min(end - start, stripped(character_before(bytes_, end)));
  }
  return slice(start, end - start);
}

Vector<Text> Text::split(std::optional<std::string_view> separator, int64_t most) const {
  Vector<Text> parts;
  size_t start = 0;
  const auto add_part = [&](size_t end) {
    Budget::spend(8);
    parts.push_back(slice(start, end - start));
  };
  if (separator) {
    if (separator->empty()) refuse("split() has an empty separator");
    for (size_t end = 0; std::ssize(parts) != most && (end = find(*separator, start)) != npos;) {
      add_part(end);
      start = end + separator->size();
    }
    add_part(size());
    return parts;
  }
  Budget::spend_on_bytes(4 * size());
  const auto skip = [this](size_t at, bool spaces) {
    while (at < size() && is_python_space(character_at(bytes_, at)) == spaces) {
      at += character_at(bytes_, at).size();
    }
    return at;
  };
  while ((start = skip(start, true)) < size()) {
    const size_t end = std::ssize(parts) == most ? size() : skip(start, false);
    add_part(end);
    start = end;
  }
  return parts;
}

Text Text::replace(std::string_view old, const Text& replacement, int64_t most) const {
  Text result;
  size_t start = 0;
  for (size_t from = 0, end = 0; most != 0 && from <= size() && (end = find(old, from)) != npos;
       most -= most > 0 ? 1 : 0) {
    result.append(*this, start, end - start);
    result.append(replacement);
    from = start = end + old.size();
    // An empty string is found before each character, and at the end.
    if (old.empty()) from += start < size() ? character_at(bytes_, start).size() : 1;
  }
  result.append(*this, start);
  return result;
}

Text Text::with_case(Case wanted) const {
  Text result;
  bool starts = true;
  for (size_t at = 0; at < size();) {
    const Utf8Character next = first_character(view().substr(at));
    const auto code = static_cast<utf8proc_int32_t>(next.whole() ? next.code : 0);
    const bool letter = utf8proc_toupper(code) != utf8proc_tolower(code);
    const bool upper = wanted == Case::upper || (wanted != Case::lower && starts);
    starts = wanted == Case::title && !letter;
    if (letter) {
      std::string changed;
      append_utf8(changed, upper ? utf8proc_toupper(code) : utf8proc_tolower(code));
      result.append(changed, origins_[at]);
    } else {
      result.append(*this, at, next.bytes);
    }
    at += next.bytes;
  }
  return result;
}

}  // namespace spillway::jinja
