// GBNF, as grammars/README.md of llama.cpp describes it.
#include <map>

#include "base/error.hpp"
#include "grammar/budget.hpp"
#include "grammar/node.hpp"
#include "grammar/scanner.hpp"
#include "grammar/token_index.hpp"
#include "text/tokenizer.hpp"
#include "text/utf8.hpp"

namespace spillway {
namespace grammar {
namespace {

constexpr std::string_view name_characters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
constexpr std::string_view blanks = " \t\r\n";

class GbnfReader {
 public:
  GbnfReader(std::string_view source, const Tokenizer& tokenizer)
      : in_(source, "the grammar"), tokenizer_(tokenizer) {}

  Grammar read() {
    in_.take("\xEF\xBB\xBF");
    for (skip_space(); !in_.at_end(); skip_space()) read_rule();
    for (const auto& [name, entry] : names_) {
      if (entry.defined) continue;
      in_.go_back_to(entry.first_use);
      in_.reject(fmt::format("the rule {} is not defined", name));
    }
    if (!names_.contains("root")) refuse("the grammar has no rule named root, where it starts.");
    return rules_.finish(entry_of("root").rule.reference);
  }

 private:
  struct Entry {
    RuleSet::Rule rule;
    std::string_view first_use;
    bool defined = false;
  };

  Entry& entry_of(std::string_view name) {
    auto found = names_.find(name);
    if (found == names_.end())
      found = names_.emplace(name, Entry{rules_.declare(), in_.rest()}).first;
    return found->second;
  }

  void skip_space() {
    for (in_.take_while(blanks); in_.take("#"); in_.take_while(blanks)) in_.take_until("\r\n");
  }

  // A rule goes on until the next one starts, so it may break its lines anywhere.
  bool at_next_rule() {
    const std::string_view start = in_.rest();
    in_.take_while(name_characters);
    skip_space();
    const bool found = in_.take("::=");
    in_.go_back_to(start);
    return found;
  }

  void read_rule() {
    const std::string_view name = in_.take_while(name_characters);
    if (name.empty()) in_.reject("expected a rule's name");
    Entry& entry = entry_of(name);
    if (entry.defined) in_.reject(fmt::format("the rule {} is defined twice", name));
    entry.defined = true;
    skip_space();
    in_.expect("::=");
    *entry.rule.body = read_choice();
  }

  Grammar read_choice() {
    std::vector<Grammar> options = {read_sequence()};
    while (in_.take("|")) options.push_back(read_sequence());
    return Grammar::choice(std::move(options));
  }

  Grammar read_sequence() {
    std::vector<Grammar> parts;
    for (skip_space(); !in_.at_end() && !in_.next_is_any("|)") && !at_next_rule();) {
      Grammar part = read_atom();
      for (skip_space(); const auto repeat = in_.take_repeat(blanks); skip_space()) {
        part = Grammar::repeat(part, repeat->least, repeat->most);
        // Each long repeat is many nodes.
        budget_.spend(repeat->most == Grammar::unbounded && repeat->least < 2 ? 1 : 500);
      }
      parts.push_back(std::move(part));
    }
    return Grammar::sequence(std::move(parts));
  }

  Grammar read_atom() {
    budget_.spend(50);
    if (in_.take("\"")) {
      std::string text;
      while (!in_.take("\"")) append_utf8(text, read_character());
      return Grammar::literal(text);
    }
    if (in_.take("[")) return one_of(read_class());
    if (in_.take(".")) return one_of(CharSet::all());
    if (in_.next_is_any("<")) return Grammar::token(read_token());
    if (in_.take("!")) return read_negated_token();
    if (in_.take("(")) {
      in_.open_group();
      Grammar body = read_choice();
      in_.close_group();
      return body;
    }
    const std::string_view name = in_.take_while(name_characters);
    if (name.empty()) in_.reject("expected text in quotes, a class, a token, a group or a rule");
    return entry_of(name).rule.reference;
  }

  CharSet read_class() {
    const bool negated = in_.take("^");
    std::vector<Range> ranges;
    while (!in_.take("]")) {
      const char32_t first = read_character();
      const bool is_range = !in_.rest().starts_with("-]") && in_.take("-");
      ranges.push_back({first, is_range ? read_character() : first});
      if (ranges.back().last < first) in_.reject("this range runs backwards");
    }
    return negated ? ~CharSet(std::move(ranges)) : CharSet(std::move(ranges));
  }

  char32_t read_character() {
    if (!in_.take("\\")) return in_.take_character();
    if (in_.take("x")) return in_.take_hex(2);
    if (in_.take("u")) return in_.take_hex(4);
    if (in_.take("U")) return in_.take_hex(8);
    if (in_.take("t")) return '\t';
    if (in_.take("r")) return '\r';
    if (in_.take("n")) return '\n';
    if (!in_.next_is_any("\\\"[]-^")) in_.reject("this escape is unknown");
    return in_.take_character();
  }

  Token read_token() {
    if (in_.take("<[")) {
      const std::optional<size_t> id = in_.take_count();
      if (!id) in_.reject("expected a token's id");
      in_.expect("]>");
      return static_cast<Token>(*id);
    }
    const std::string spelling = std::string(in_.take_until(">")) + ">";
    in_.expect(">");
    const auto tokens = tokenizer_.encode(spelling, {.add_bos = false, .parse_special = true});
    if (tokens.size() != 1)
      in_.reject(fmt::format("{:.60} is not one token of this model", spelling));
    return tokens[0];
  }

  // A run of tokens that are not a given special one is any text.
  Grammar read_negated_token() {
    if (!in_.next_is_any("<")) in_.reject("expected a token after !");
    const Token token = read_token();
    skip_space();
    if (is_text_token(tokenizer_, token) || !in_.next_is_any("*+")) {
      in_.reject("! can be enforced only on a special token, and with * or + after it");
    }
    return one_of(CharSet::all());
  }

  Scanner in_;
  const Tokenizer& tokenizer_;
  Budget budget_{"the grammar takes too long to compile"};
  RuleSet rules_;
  std::map<std::string_view, Entry> names_;
};

}  // namespace
}  // namespace grammar

Grammar gbnf_grammar(std::string_view source, const Tokenizer& tokenizer) {
  return grammar::GbnfReader(source, tokenizer).read();
}

}  // namespace spillway
