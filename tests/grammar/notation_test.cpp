#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "grammar/json_schema.hpp"
#include "small_vocabulary.hpp"

namespace spillway::test {
namespace {

using Notations = SmallVocabulary;

Json parameters() {
  return parse_json(R"({
    "properties": {"path": {"type": "string"}, "mode": {"$ref": "#/$defs/mode"},
                   "lines": {"type": ["array", "null"], "items": {"type": "string"}}},
    "required": ["path"], "$defs": {"mode": {"enum": ["r", "w"]}}})",
                    "the schema");
}

TEST_F(Notations, FixedSpacingForcesTheKeys) {
  const auto forced = [&](Notation::Spacing spacing) {
    return start(arguments_grammar(parameters(), {spacing})).forced_text();
  };
  EXPECT_EQ(forced(Notation::Spacing::spaced), R"({"path": ")");
  EXPECT_EQ(forced(Notation::Spacing::compact), R"({"path":")");
  EXPECT_EQ(forced(Notation::Spacing::flexible), "{");
}

TEST_F(Notations, ArgumentsAreAnObject) {
  EXPECT_TRUE(matches(arguments_grammar(Json::object()), R"({"a": 1})"));
  EXPECT_FALSE(matches(arguments_grammar(Json::object()), "1"));
}

TEST_F(Notations, APartOfASchemaFindsTheDefinitionsOfItsRoot) {
  const Json root = parameters();
  const Grammar mode = schema_grammar(root["properties"]["mode"], root, {});
  EXPECT_TRUE(matches(mode, R"("w")"));
  EXPECT_FALSE(matches(mode, R"("x")"));
}

TEST_F(Notations, GemmaHasBareKeysAndATokenForItsQuote) {
  const Grammar grammar =
      arguments_grammar(parameters(), {Notation::Spacing::compact, Grammar::token(quote)});
  EXPECT_TRUE(matches(grammar, "{path:`a\"\\\n`,mode:`w`,lines:[`x`,``]}"));
  EXPECT_FALSE(matches(grammar, "{path:\"a\"}"));
  EXPECT_FALSE(matches(grammar, "{path:<|\"|>a<|\"|>}"));
  EXPECT_FALSE(matches(grammar, "{path:`a`,mode:`x`}"));
}

TEST_F(Notations, AQuoteThatIsTextCannotStandInAString) {
  const Grammar grammar =
      arguments_grammar(parameters(), {Notation::Spacing::compact, Grammar::literal("<q>"), "<q>"});
  EXPECT_TRUE(matches(grammar, "{path:<q>a<q<q>}"));
  EXPECT_FALSE(matches(grammar, "{path:<q>a<q>b<q>}"));
}

TEST_F(Notations, BetweenTagsAStringIsRawAndTheRestIsJson) {
  const Grammar grammar = tagged_arguments_grammar(
      parameters(),
      {Grammar::literal("<p="), Grammar::literal(">"), Grammar::literal("</p>"), {"</p>", "<p="}});
  EXPECT_TRUE(matches(grammar, "<p=path>a\"\n</p</p><p=mode>w</p><p=lines>[\"x\"]</p>"));
  EXPECT_TRUE(matches(grammar, "<p=path></p><p=lines>null</p>"));
  EXPECT_FALSE(matches(grammar, "<p=mode>w</p>"));
  EXPECT_FALSE(matches(grammar, "<p=path>a</p>b</p>"));
  EXPECT_FALSE(matches(grammar, "<p=path>a</p><p=mode>\"w\"</p>"));
  EXPECT_FALSE(matches(grammar, "<p=path>a</p><p=lines>[x]</p>"));
  EXPECT_FALSE(matches(grammar, "<p=path>a<p=mode>x</p>"));
}

TEST_F(Notations, ARawStringDoesNotPassForAnotherTypeOfItsSchema) {
  const Json schema = parse_json(R"({"properties": {"a": {"anyOf": [{"type": "string"},
      {"type": "integer", "minimum": 10}, {"const": true}, {"type": "array", "maxItems": 0}]},
      "b": {"type": "string"}}})",
                                 "the schema");
  const Grammar grammar = tagged_arguments_grammar(
      schema, {Grammar::literal("<p="), Grammar::literal(">"), Grammar::literal("</p>"), {"</p>"}});
  for (const char* value : {"12", "true", "[]", "3 apples", "1.2.3", "null", "{}", ""}) {
    EXPECT_TRUE(matches(grammar, fmt::format("<p=a>{}</p>", value))) << value;
  }
  for (const char* value : {"3", " 3\n", "10.5", "false", "False", "[1]"}) {
    EXPECT_FALSE(matches(grammar, fmt::format("<p=a>{}</p>", value))) << value;
    EXPECT_TRUE(matches(grammar, fmt::format("<p=b>{}</p>", value))) << value;
  }
}

TEST_F(Notations, TextWithoutADelimiterMayHoldItsStart) {
  const Grammar grammar = Grammar::text_without("aab");
  for (const char* text : {"", "aa", "abab", "aaé"}) EXPECT_TRUE(matches(grammar, text)) << text;
  for (const char* text : {"aab", "aaab", "éaabé"}) EXPECT_FALSE(matches(grammar, text)) << text;
}

}  // namespace
}  // namespace spillway::test
