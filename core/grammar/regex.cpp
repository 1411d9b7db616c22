#include "grammar/regex.hpp"

#include "grammar/node.hpp"
#include "grammar/scanner.hpp"
#include "text/utf8.hpp"

namespace spillway {
namespace grammar {
namespace {

CharSet single(char32_t character) { return CharSet::between(character, character); }
CharSet digits() { return CharSet::between('0', '9'); }
CharSet letters() { return CharSet::between('a', 'z') | CharSet::between('A', 'Z'); }
CharSet word_characters() { return letters() | digits() | single('_'); }
CharSet line_ends() { return CharSet::of(U"\n\r\u2028\u2029"); }
CharSet white_space() {
  return line_ends() | CharSet::between(0x2000, 0x200A) |
         CharSet::of(U" \t\v\f\u00A0\u1680\u202F\u205F\u3000\uFEFF");
}

std::string name_of(std::string_view pattern) {
  constexpr size_t shown = 60;
  return fmt::format("the pattern {}{}", repair_utf8(pattern.substr(0, shown)),
                     pattern.size() > shown ? "..." : "");
}

class RegexReader {
 public:
  RegexReader(std::string_view pattern, Budget& budget)
      : in_(pattern, name_of(pattern)), budget_(budget) {}

  TextAutomaton read(Anchoring anchoring) {
    const std::vector<TextAutomaton> conditions = read_lookaheads(anchoring);
    Grammar body = conditions.empty() ? read_choice() : read_sequence();
    if (in_.next_is_any("|")) in_.reject("after a lookahead, alternatives need parentheses");
    if (!in_.at_end()) in_.reject("this parenthesis closes nothing");
    if (anchoring == Anchoring::anywhere) {
      const Grammar before = conditions.empty() ? Grammar::any_text() : Grammar();
      body = Grammar::sequence({before, body, Grammar::any_text()});
    }
    TextAutomaton result = TextAutomaton::of(body, budget_);
    for (const TextAutomaton& condition : conditions) {
      result = result.intersection(condition, budget_);
    }
    return result;
  }

 private:
  // At the start of the text, a lookahead is one more pattern that the text must match, or not.
  std::vector<TextAutomaton> read_lookaheads(Anchoring anchoring) {
    const std::string_view start = in_.rest();
    std::vector<TextAutomaton> conditions;
    if (!in_.take("^") && anchoring == Anchoring::anywhere) return conditions;
    for (bool negative = false; (negative = in_.take("(?!")) || in_.take("(?=");) {
      const Grammar ahead = Grammar::sequence({read_group_body(), Grammar::any_text()});
      const TextAutomaton condition = TextAutomaton::of(ahead, budget_);
      conditions.push_back(negative ? condition.complement(budget_) : condition);
    }
    if (conditions.empty()) in_.go_back_to(start);
    return conditions;
  }

  Grammar read_choice() {
    std::vector<Grammar> options = {read_sequence()};
    while (in_.take("|")) options.push_back(read_sequence());
    return Grammar::choice(std::move(options));
  }

  Grammar read_sequence() {
    std::vector<Grammar> parts;
    while (!in_.at_end() && !in_.next_is_any("|)")) {
      budget_.spend(100);
      if (in_.take_repeat("")) in_.reject("there is nothing to repeat");
      parts.push_back(read_atom());
      if (const auto repeat = in_.take_repeat("")) {
        parts.back() = Grammar::repeat(parts.back(), repeat->least, repeat->most);
        in_.take("?");  // a lazy repeat matches the same texts
      }
    }
    return Grammar::sequence(std::move(parts));
  }

  Grammar read_atom() {
    if (in_.take("^") || in_.take("\\A")) return Grammar({.kind = Kind::text_start});
    if (in_.take("$") || in_.take("\\Z") || in_.take("\\z")) {
      return Grammar({.kind = Kind::text_end});
    }
    if (in_.take(".")) return one_of(~line_ends());
    if (in_.take("[")) return one_of(read_class());
    if (!in_.take("(")) return one_of(read_characters());
    if (in_.take("?=") || in_.take("?!")) {
      in_.reject("a lookahead can be enforced only right after a leading ^");
    }
    if (in_.take("?<=") || in_.take("?<!")) in_.reject("a lookbehind cannot be enforced");
    if (in_.take("?<") || in_.take("?P<")) {
      in_.take_until(">");
      in_.expect(">");
    } else if (in_.take("?") && !in_.take(":")) {
      in_.reject("flags and other groups that start with (? are not supported");
    }
    return read_group_body();
  }

  Grammar read_group_body() {
    in_.open_group();
    Grammar body = read_choice();
    in_.close_group();
    return body;
  }

  CharSet read_class() {
    const auto is_single = [](const CharSet& set) {
      return set.ranges().size() == 1 && set.ranges()[0].first == set.ranges()[0].last;
    };
    const auto read_member = [this] {
      if (in_.rest().starts_with("[:")) in_.reject("POSIX classes are not supported");
      return in_.take("\\b") ? single('\b') : read_characters();
    };
    const bool negated = in_.take("^");
    std::vector<Range> ranges;
    while (!in_.take("]")) {
      budget_.spend(100);
      CharSet members = read_member();
      if (!in_.rest().starts_with("-]") && in_.take("-")) {
        const CharSet last = read_member();
        if (!is_single(members) || !is_single(last)) {
          members = members | single('-') | last;
        } else if (last < members) {
          in_.reject("this range runs backwards");
        } else {
          members = CharSet::between(members.ranges()[0].first, last.ranges()[0].first);
        }
      }
      ranges.insert(ranges.end(), members.ranges().begin(), members.ranges().end());
    }
    return negated ? ~CharSet(std::move(ranges)) : CharSet(std::move(ranges));
  }

  // One character, or an escape.
  CharSet read_characters() {
    if (!in_.take("\\")) return single(in_.take_character());
    const char32_t escape = in_.take_character();
    switch (escape) {
      case 'd':
        return digits();
      case 'D':
        return ~digits();
      case 'w':
        return word_characters();
      case 'W':
        return ~word_characters();
      case 's':
        return white_space();
      case 'S':
        return ~white_space();
      case 'x':
        return single(in_.take_hex(2));
      case 'u':
        return single(read_code_point());
      default:
        break;
    }
    const size_t control = std::u32string_view(U"tnvfr").find(escape);
    if (control != std::string_view::npos) return single('\t' + static_cast<char32_t>(control));
    if (escape == '0' && !in_.next_is_any("0123456789")) return single(0);
    if ((letters() | digits()).contains(escape)) {
      in_.reject(fmt::format("\\{} cannot be enforced", static_cast<char>(escape)));
    }
    return single(escape);
  }

  char32_t read_code_point() {
    char32_t code = 0;
    if (in_.take("{")) {
      code = in_.take_hex(std::min<size_t>(in_.rest().find('}'), 6));
      in_.expect("}");
    } else if (code = in_.take_hex(4); code >> 10U == 0xD800 >> 10U && in_.take("\\u")) {
      const char32_t low = in_.take_hex(4);
      if (low >> 10U == 0xDC00 >> 10U) code = 0x10000 + ((code & 0x3FFU) << 10U) + (low & 0x3FFU);
    }
    if (!CharSet::all().contains(code)) in_.reject("half of a surrogate pair is no character");
    return code;
  }

  Scanner in_;
  Budget& budget_;
};

}  // namespace

TextAutomaton regex_automaton(std::string_view pattern, Anchoring anchoring, Budget& budget) {
  return RegexReader(pattern, budget).read(anchoring);
}

}  // namespace grammar

Grammar regex_grammar(std::string_view pattern) {
  grammar::Budget budget("the pattern takes too long to compile");
  return regex_automaton(pattern, grammar::Anchoring::whole_text, budget).spelled(grammar::one_of);
}

}  // namespace spillway
