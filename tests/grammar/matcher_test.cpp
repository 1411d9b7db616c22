#include "grammar/matcher.hpp"

#include <fmt/core.h>

#include <thread>

#include "base/error.hpp"
#include "small_vocabulary.hpp"
#include "support/files.hpp"

namespace spillway::test {
namespace {

using testing::ElementsAre;

class Gbnf : public SmallVocabulary {
 protected:
  Matcher compiled(std::string_view source) const {
    return start(gbnf_grammar(source, tokenizer_));
  }
  bool matches(std::string_view source, std::string_view text) const {
    return SmallVocabulary::matches(gbnf_grammar(source, tokenizer_), text);
  }
};

std::string repeated(std::string_view text, size_t times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

TEST_F(Gbnf, ReadsAFileAsPeopleSaveIt) {
  const std::string source =
      "\xEF\xBB\xBF# a list\r\nroot ::= item ( \",\" item ){1, 2} # more\r\n"
      "  | \"\\x41\\u00e9\\U0001F642\"\r\nitem ::=\r\n  [^,\\]a-y-] .?";
  for (const char* text : {"z,z", "1\n,é,zz", "Aé🙂"})
    EXPECT_TRUE(matches(source, text)) << text;
  for (const char* text : {"z", "z,z,z,z", "a,z", "-,z", "],z"}) {
    EXPECT_FALSE(matches(source, text)) << text;
  }
}

TEST_F(Gbnf, AnErrorSaysWhereItIs) {
  EXPECT_REFUSAL(compiled("root ::= \"é\"\n  other"), "line 2, column 8: the rule other is not");
  EXPECT_REFUSAL(compiled("a ::= \"a\""), "no rule named root");
  EXPECT_REFUSAL(compiled("root ::= \"a"), "ends too early");
  EXPECT_REFUSAL(compiled("root ::= (\"a\""), "expected )");
  EXPECT_REFUSAL(compiled("root ::= \"a\"{3,2}"), "least count");
  EXPECT_REFUSAL(compiled("root ::= \"\xFF\""), "not UTF-8");
  EXPECT_REFUSAL(compiled("root ::= \"\\ud800\""), "not UTF-8");
  EXPECT_REFUSAL(compiled("root ::= \"a\"\nroot ::= \"b\""), "defined twice");
  EXPECT_REFUSAL(compiled("root ::= <[99999]>"), "names token 99999");
  EXPECT_REFUSAL(compiled("root ::= <[195]>"), "part of a character");
  EXPECT_REFUSAL(compiled("root ::= <absent>"), "not one token");
  EXPECT_REFUSAL(compiled("root ::= !<think>"), "with * or +");
  EXPECT_REFUSAL(compiled("root ::= \"a\" root"), "no text can match");
}

TEST_F(Gbnf, InputPastALimitIsRefused) {
  EXPECT_REFUSAL(compiled(std::string((1 << 20) + 1, ' ')), "the limit is 1048576");
  EXPECT_REFUSAL(compiled("root ::= " + repeated("(", 100'000)), "more than 100 levels");
  EXPECT_REFUSAL(compiled("root ::= \"a\"" + repeated("?", 100'000)), "more than 512 levels");
  EXPECT_REFUSAL(compiled("root ::= " + repeated("\"a\"{1000} ", 3000)), "2000000 states");
}

TEST_F(Gbnf, RulesThatNeverEndAreLeftOutOfTheMask) {
  EXPECT_THAT(allowed(compiled("root ::= \"a\" loop | \"b\"\nloop ::= \"c\" loop")),
              ElementsAre('b'));
}

TEST_F(Gbnf, TakesLeftRecursionAndEmptyCycles) {
  const std::string sums = "root ::= root \"+\" root | empty root | root | \"1\"\nempty ::= empty*";
  EXPECT_TRUE(matches(sums, "1" + repeated("+1", 60)));
  EXPECT_FALSE(matches(sums, "1++1"));
}

TEST_F(Gbnf, AChainOfRulesNeedsNoStack) {
  std::string source = "root ::= r0\nr20000 ::= \"a\"\n";
  for (int rule = 0; rule < 20'000; ++rule)
    source += fmt::format("r{} ::= r{} \"b\"\n", rule, rule + 1);
  EXPECT_TRUE(matches(source, "a" + repeated("b", 20'000)));
}

// Each level is a new state, so the cache fills and is replaced several times.
TEST_F(Gbnf, DeepNestingOutlastsTheCache) {
  Matcher matcher = compiled(R"-(root ::= "(" root ")" | "x")-");
  const Matcher first = matcher;
  ASSERT_TRUE(matcher.accept_text(repeated("(", 50'000) + "x" + repeated(")", 49'999)));
  EXPECT_FALSE(matcher.can_end());
  EXPECT_TRUE(matcher.accept(')'));
  EXPECT_TRUE(matcher.must_end());
  EXPECT_THAT(allowed(first), ElementsAre('(', 'x'));
}

TEST_F(Gbnf, AmbiguityWithoutBoundIsRefused) {
  Matcher matcher = compiled("root ::= root root root | root root | \"a\"");
  EXPECT_REFUSAL(matcher.accept_text(repeated("a", 100'000)), "too ambiguous");
}

TEST_F(Gbnf, TextNeverMatchesASpecialToken) {
  EXPECT_THAT(allowed(compiled("root ::= \"<think>\"")), ElementsAre('<'));
  Matcher any = compiled("root ::= .*");
  for (const Token token : {think, quote, Token{256}, Token{-1}, Token{9999}}) {
    EXPECT_FALSE(any.accept(token)) << token;
  }
  EXPECT_THAT(allowed(any), testing::Not(testing::Contains(think)));
  EXPECT_THAT(allowed(any), testing::Contains(tabs));
}

TEST_F(Gbnf, ATokenTerminalMatchesOnlyThatToken) {
  Matcher matcher = compiled(fmt::format("root ::= <think> !<[{0}]>* <[{0}]>", quote));
  EXPECT_THAT(allowed(matcher), ElementsAre(think));
  EXPECT_EQ(matcher.forced_token(), think);
  EXPECT_FALSE(matcher.accept_text("<think>"));
  EXPECT_TRUE(matcher.accept(think) && matcher.accept_text("hm"));
  EXPECT_EQ(matcher.forced_token(), std::nullopt);
  EXPECT_TRUE(matcher.accept(quote) && matcher.must_end());
}

TEST_F(Gbnf, TheTurnEndsOnlyWhereTheTextMay) {
  Matcher matcher = compiled("root ::= \"x\"+");
  EXPECT_FALSE(matcher.accept(end_of_turn));
  ASSERT_TRUE(matcher.accept('x'));
  EXPECT_THAT(allowed(matcher), ElementsAre('x', end_of_turn));
  EXPECT_FALSE(matcher.must_end());
  ASSERT_TRUE(matcher.accept(end_of_turn));
  EXPECT_THAT(allowed(matcher), ElementsAre(end_of_turn));
}

// Table 3-7 of the Unicode Standard.
TEST_F(Gbnf, BytesMakeOnlyWellFormedCharacters) {
  for (const auto& [lead, first, last] : std::vector<std::array<Token, 3>>{{0xC2, 0x80, 0xBF},
                                                                           {0xE0, 0xA0, 0xBF},
                                                                           {0xED, 0x80, 0x9F},
                                                                           {0xF0, 0x90, 0xBF},
                                                                           {0xF4, 0x80, 0x8F}}) {
    Matcher matcher = compiled("root ::= [^a]*");
    for (const Token never : {0x80, 0xC0, 0xC1, 0xF5}) EXPECT_FALSE(matcher.accept(never));
    ASSERT_TRUE(matcher.accept(lead));
    const std::vector<Token> next = allowed(matcher);
    EXPECT_EQ(next.front(), first);
    EXPECT_EQ(next.back(), last);
  }
}

TEST_F(Gbnf, ForcedTextStopsAtAChoiceAndAtAWholeCharacter) {
  EXPECT_EQ(compiled(R"(root ::= "grü" ("n" | "ß"))").forced_text(), "grü");
  EXPECT_EQ(compiled(R"(root ::= "gr" ("ü" | "ö"))").forced_text(), "gr");
  EXPECT_EQ(compiled(R"(root ::= "ab" "c"?)").forced_text(), "ab");
  EXPECT_EQ(compiled(R"(root ::= "a" ("b" | <think>))").forced_text(), "a");
  EXPECT_EQ(compiled(R"(root ::= "a"{2000000000})").forced_text(), std::string(1024, 'a'));
}

TEST_F(Gbnf, CopiesAdvanceOnThreadsOfTheirOwn) {
  const Matcher first = compiled(R"-(root ::= "(" root ")" | "[" root "]" | "x")-");
  const auto nest = [&](std::string_view brackets) {
    Matcher matcher = first;
    for (int depth = 0; depth < 15'000; ++depth) ASSERT_TRUE(matcher.accept(brackets[0]));
    ASSERT_TRUE(matcher.accept('x'));
    for (int depth = 0; depth < 15'000; ++depth) ASSERT_TRUE(matcher.accept(brackets[1]));
    EXPECT_THAT(allowed(matcher), ElementsAre(end_of_turn));
  };
  const std::jthread round(nest, "()");
  const std::jthread square(nest, "[]");
}

// Masks take a short cut over plain tokens, and accepting does not.
TEST(Masks, AgreeWithAcceptingEachToken) {
  REQUIRE_TEST_DATA();
  for (const char* name : {"qwen2", "llama-spm"}) {
    const Tokenizer tokenizer(shared_vocabulary(name));
    const auto index = index_tokens(tokenizer);
    std::vector<uint32_t> mask(mask_words(tokenizer.size()) + 3, ~0U);
    for (const char* pattern : {".{0,5}\n", ".{23}", "[^\"]*\"", ".{3}[a-z]*", "(?!.*the).*"}) {
      const Matcher matcher(regex_grammar(pattern), index);
      matcher.fill_mask(mask);
      size_t differences = 0;
      for (Token token = 0; token < std::ssize(mask) * 32; ++token) {
        if (Matcher(matcher).accept(token) != mask_allows(mask, token)) ++differences;
      }
      EXPECT_EQ(differences, 0U) << name << ' ' << pattern;
    }
  }
}

}  // namespace
}  // namespace spillway::test
