#include "text/jinja/printing.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "text/utf8.hpp"

namespace spillway::jinja {
namespace {

using ValueType = Value::Type;

std::string number_text(const Value& number) {
  if (number.is_integral()) return std::to_string(number.integer());
  if (const Text* digits = number.long_digits()) return std::string(digits->view());
  std::string text = fmt::format("{}", number.real());
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

// `escape(code)` is empty for a character that stands for itself.
template <class Escape>
void quote(const Text& text, std::string_view mark, Text& out, Escape&& escape) {
  Budget::spend_on_bytes(4 * text.size());
  out.append(mark);
  size_t plain = 0;
  for (size_t at = 0, bytes = 0; at < text.size(); at += bytes) {
    const Utf8Character next = first_character(text.view().substr(at));
    bytes = next.bytes;
    if (!next.whole()) continue;
    const size_t common = std::u32string_view(U"\n\r\t\\").find(next.code);
    const std::string escaped = common != std::string::npos  ? std::string{'\\', "nrt\\"[common]}
                                : text.view()[at] == mark[0] ? std::string{'\\', mark[0]}
                                                             : escape(uint32_t{next.code});
    if (escaped.empty()) continue;
    out.append(text, plain, at - plain);
    out.append(escaped, text.origins()[at]);
    plain = at + bytes;
  }
  out.append(text, plain);
  out.append(mark);
}

// Controls, and the spaces and format characters that turn up in text.
std::string python_escape(uint32_t code) {
  if (code < 0x20 || (code >= 0x7F && code <= 0xA0) || code == 0xAD) {
    return fmt::format("\\x{:02x}", code);
  }
  const bool invisible = (code >= 0x2000 && code <= 0x200F) || (code >= 0x2028 && code <= 0x202F) ||
                         (code >= 0x205F && code <= 0x206F) || code == 0x3000 || code == 0xFEFF;
  return invisible ? fmt::format("\\u{:04x}", code) : "";
}

void print_repr(const Value& value, Text& out) {
  const char* separator = "";
  if (value.is(ValueType::text)) {
    const Text& text = value.text();
    const bool doubled = text.find("'") != Text::npos && text.find("\"") == Text::npos;
    quote(text, doubled ? "\"" : "'", out, python_escape);
  } else if (value.is_list()) {
    const bool tuple = value.is(ValueType::tuple);
    out.append(tuple ? "(" : "[");
    for (const Value& item : value.list()) {
      out.append(std::exchange(separator, ", "));
      print_repr(item, out);
    }
    out.append(!tuple ? "]" : value.length() == 1 ? ",)" : ")");
  } else if (value.is(ValueType::dict)) {
    out.append("{");
    for (const auto& [key, item] : value.dict()) {
      out.append(std::exchange(separator, ", "));
      print_repr(key, out);
      out.append(": ");
      print_repr(item, out);
    }
    out.append("}");
  } else if (value.is(ValueType::boolean)) {
    out.append(value.truthy() ? "True" : "False");
  } else if (value.is_number()) {
    out.append(number_text(value));
  } else if (!value.given()) {
    out.append(value.defined() ? "None" : "Undefined");
  } else {
    refuse("{} cannot be printed", value.type_name());
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void write(const Value& value) {
    if (value.is(ValueType::text)) {
      quote(value.text(), "\"", out_, [this](uint32_t code) { return escape(code); });
    } else if (value.is_list()) {
      write_all("[", value.list(), "]", [this](const Value& item) { write(item); });
    } else if (value.is(ValueType::dict)) {
      Dict entries = value.dict();
      if (style_.sort_keys) std::stable_sort(entries.begin(), entries.end());
      write_all("{", entries, "}", [this](const auto& entry) {
        write(entry.first.is(ValueType::text) ? entry.first : to_json(entry.first, style_));
        out_.append(style_.key_separator);
        write(entry.second);
      });
    } else if (value.is(ValueType::boolean)) {
      out_.append(value.truthy() ? "true" : "false");
    } else if (value.is_number()) {
      out_.append(number_text(value));
    } else if (value.is(ValueType::none)) {
      out_.append("null");
    } else {
      refuse("{} cannot be written as JSON", value.type_name());
    }
  }

 private:
  std::string escape(uint32_t code) const {
    if (code == '\b') return "\\b";
    if (code == '\f') return "\\f";
    if (code >= 0x20 && (code < 0x7F || !style_.ensure_ascii)) return "";
    if (code < 0x10000) return fmt::format("\\u{:04x}", code);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10U), 0xDC00 + (code & 0x3FFU));
  }

  void break_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (size_t level = 0; level < depth_; ++level) out_.append(*style_.indent);
  }

  template <class Items, class WriteItem>
  void write_all(std::string_view open, const Items& items, std::string_view close,
                 WriteItem&& write_item) {
    out_.append(open);
    ++depth_;
    for (const auto& item : items) {
      if (&item != &items.front()) out_.append(style_.item_separator);
      break_line();
      write_item(item);
    }
    --depth_;
    if (!items.empty()) break_line();
    out_.append(close);
  }

  const JsonStyle& style_;
  Text& out_;
  size_t depth_ = 0;
};

}  // namespace

void print(const Value& value, Text& out) {
  if (value.is(ValueType::text)) {
    out.append(value.text());
  } else if (value.defined()) {
    print_repr(value, out);
  }
}

Text printed(const Value& value) {
  Text out;
  print(value, out);
  return out;
}

std::string excerpt(const Value& value) {
  return repair_utf8(printed(value).view().substr(0, 1000));
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text out;
  JsonWriter(style, out).write(value);
  return out;
}

}  // namespace spillway::jinja
