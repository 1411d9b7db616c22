#include "grammar/json_syntax.hpp"

#include <nlohmann/json.hpp>

#include "grammar/node.hpp"
#include "grammar/regex.hpp"

namespace spillway::grammar {
namespace {

constexpr size_t most_indent = 64;
// With no white space and none of the notation's punctuation.
constexpr std::string_view bare_key_pattern = R"([^\x00-\x20{}\[\],:"'<]+)";

Grammar flexible_space() {
  const Grammar indent = Grammar::repeat(one_of(CharSet::of(U" \t")), 0, most_indent);
  const Grammar line_break = Grammar::choice({Grammar::literal("\n"), Grammar::literal("\r\n")});
  return Grammar::choice({{}, Grammar::literal(" "), Grammar::sequence({line_break, indent})});
}

Grammar hex_digit(Range values) {
  constexpr std::u32string_view lower = U"0123456789abcdef";
  constexpr std::u32string_view upper = U"0123456789ABCDEF";
  const size_t count = values.last - values.first + 1;
  return one_of(CharSet::of(lower.substr(values.first, count)) |
                CharSet::of(upper.substr(values.first, count)));
}

// \uXXXX for these UTF-16 code units.
Grammar unit_escape(Range units) {
  std::vector<Grammar> options;
  for (const DigitRanges& digits : split_by_digits(units, 4, 4)) {
    std::vector<Grammar> parts;
    for (const Range& digit : digits) parts.push_back(hex_digit(digit));
    options.push_back(Grammar::sequence(std::move(parts)));
  }
  return Grammar::sequence({Grammar::literal("\\u"), Grammar::choice(std::move(options))});
}

// Section 7 of RFC 8259.
Grammar escaped_character(const CharSet& characters) {
  const CharSet must_escape = CharSet::between(0, 0x1F) | CharSet::of(U"\"\\");
  // Escapes for plain ASCII would only keep a pattern from forcing its text.
  const CharSet escapable = characters == CharSet::all()
                                ? characters
                                : characters & (must_escape | ~CharSet::between(0, 0x7E));
  std::vector<Grammar> options = {one_of(characters & ~must_escape)};
  constexpr std::u32string_view meanings = U"\"\\/\b\f\n\r\t";
  constexpr std::u32string_view letters = U"\"\\/bfnrt";
  std::u32string short_escapes;
  for (size_t at = 0; at < meanings.size(); ++at) {
    if (escapable.contains(meanings[at])) short_escapes += letters[at];
  }
  if (!short_escapes.empty()) {
    options.push_back(
        Grammar::sequence({Grammar::literal("\\"), one_of(CharSet::of(short_escapes))}));
  }
  constexpr char32_t first_pair = 0x10000;
  for (const auto& [first, last] : escapable.ranges()) {
    if (first < first_pair) {
      options.push_back(unit_escape({first, std::min<char32_t>(last, first_pair - 1)}));
    }
    if (last < first_pair) continue;
    const Range pairs = {std::max(first, first_pair) - first_pair, last - first_pair};
    for (const DigitRanges& halves : split_by_digits(pairs, 2, 10)) {
      options.push_back(
          Grammar::sequence({unit_escape({0xD800 + halves[0].first, 0xD800 + halves[0].last}),
                             unit_escape({0xDC00 + halves[1].first, 0xDC00 + halves[1].last})}));
    }
  }
  return Grammar::choice(std::move(options));
}

}  // namespace

JsonSyntax::JsonSyntax(Notation notation, Budget& budget)
    : notation_(std::move(notation)), budget_(budget) {
  Grammar after_comma;
  Grammar after_colon;
  if (notation_.spacing == Notation::Spacing::flexible) {
    padding_ = after_comma = flexible_space();
    after_colon = Grammar::optional(Grammar::literal(" "));
  } else if (notation_.spacing == Notation::Spacing::spaced) {
    after_comma = after_colon = Grammar::literal(" ");
  }
  comma_ = Grammar::sequence({Grammar::literal(","), after_comma});
  colon_ = Grammar::sequence({Grammar::literal(":"), after_colon});
}

Grammar JsonSyntax::constant(const Json& value) {
  budget_.spend(50);
  if (value.is_string() && notation_.quote) {
    const auto& text = value.get_ref<const std::string&>();
    budget_.spend(text.size());
    const bool writable =
        notation_.quote_text.empty() || text.find(notation_.quote_text) == std::string::npos;
    return writable ? quoted(Grammar::literal(text)) : Grammar::choice({});
  }
  if (!value.is_structured()) {
    const std::string text = json_text(value);
    budget_.spend(text.size());
    return Grammar::literal(text);
  }
  std::vector<Grammar> parts = {Grammar::literal(value.is_array() ? "[" : "{")};
  for (auto entry = value.begin(); entry != value.end(); ++entry) {
    parts.push_back(entry == value.begin() ? padding_ : comma_);
    if (value.is_object()) parts.insert(parts.end(), {key(entry.key()), colon_});
    parts.push_back(constant(*entry));
  }
  parts.insert(parts.end(), {padding_, Grammar::literal(value.is_array() ? "]" : "}")});
  return Grammar::sequence(std::move(parts));
}

Grammar JsonSyntax::string(const TextAutomaton& texts) {
  const auto spell = [this](const CharSet& characters) { return character(characters); };
  if (notation_.quote_text.empty()) return quoted(texts.spelled(spell));
  const TextAutomaton unquoted = TextAutomaton::without(notation_.quote_text, budget_);
  return quoted(texts.intersection(unquoted, budget_).spelled(spell));
}

Grammar JsonSyntax::string_of_length(size_t least, size_t most) {
  if (notation_.quote_text.empty()) {
    return quoted(Grammar::repeat(character(CharSet::all()), least, most));
  }
  return string(TextAutomaton::of(Grammar::any_text(), budget_).with_length(least, most, budget_));
}

Grammar JsonSyntax::key(const std::string& name) {
  const bool bare = notation_.quote &&
                    regex_automaton(bare_key_pattern, Anchoring::whole_text, budget_).matches(name);
  return bare ? Grammar::literal(name) : constant(name);
}

Grammar JsonSyntax::key(const TextAutomaton& names) {
  if (!notation_.quote) return string(names);
  const TextAutomaton bare = regex_automaton(bare_key_pattern, Anchoring::whole_text, budget_);
  return names.intersection(bare, budget_).spelled(one_of);
}

Grammar JsonSyntax::quoted(Grammar content) const {
  const Grammar quote = notation_.quote.value_or(Grammar::literal("\""));
  return Grammar::sequence({quote, std::move(content), quote});
}

Grammar JsonSyntax::character(const CharSet& characters) {
  const auto [entry, added] = characters_.try_emplace(characters);
  if (added) {
    budget_.spend(500 * characters.ranges().size());
    entry->second = notation_.quote ? one_of(characters) : escaped_character(characters);
  }
  return entry->second;
}

}  // namespace spillway::grammar
