#include "support/files.hpp"
#include "text/reply_parser.hpp"
#include "text/text_stream.hpp"

namespace spillway::test {
namespace {

TEST(TextStream, SendsNoPartOfAStopStringThatSpansTokens) {
  TextStream stream({"\nUser:"});
  EXPECT_EQ(stream.push("Bye.\n"), "Bye.");
  EXPECT_EQ(stream.push("Us"), "");
  EXPECT_FALSE(stream.stopped());
  EXPECT_EQ(stream.push("er: hi"), "");
  EXPECT_TRUE(stream.stopped());
  EXPECT_EQ(stream.push("more") + stream.finish(), "");
}

TEST(TextStream, ReleasesAFalseStartOfAStopString) {
  TextStream stream({"aab", ""});
  EXPECT_EQ(stream.push("aa"), "");
  EXPECT_EQ(stream.push("a"), "a");
  EXPECT_EQ(stream.push("ca"), "aac");
  EXPECT_EQ(stream.finish(), "a");
  EXPECT_FALSE(stream.stopped());
}

TEST(TextStream, StopsAtTheEarliestOfSeveral) {
  EXPECT_EQ(TextStream({"three", "two"}).push("one two three"), "one ");
}

// The example under table 3-8 of the Unicode Standard, and then an unfinished character.
TEST(TextStream, ReplacesInvalidBytesAsUnicodeRecommends) {
  TextStream stream;
  std::string text;
  for (const char byte :
       std::string("\x61\xF1\x80\x80\xE1\x80\xC2\x62\x80\x63\x80\xBF\x64\xE6\xAD")) {
    text += stream.push({&byte, 1});
  }
  EXPECT_EQ(text + stream.finish(), "a\uFFFD\uFFFD\uFFFDb\uFFFDc\uFFFD\uFFFDd\uFFFD");
}

// As "reasoning|content|name(arguments)...", after checking that the size of pieces does not
// matter.
std::string parsed_reply(std::string_view text, ReplyFormat::Calls calls, bool thinking = false) {
  std::string whole;
  for (const size_t piece : {text.size(), size_t{1}, size_t{3}}) {
    ReplyParser parser({calls, {{"f", {"zip"}}}, thinking});
    ReplyParts reply;
    for (size_t at = 0; at < text.size(); at += piece) reply += parser.push(text.substr(at, piece));
    reply += parser.finish();
    std::string summary = reply.reasoning + "|" + reply.content + "|";
    for (const ToolCall& call : reply.calls) summary += call.name + "(" + call.arguments + ")";
    if (whole.empty()) whole = summary;
    EXPECT_EQ(summary, whole) << "in pieces of " << piece;
  }
  return whole;
}

using Calls = ReplyFormat::Calls;

TEST(ReplyParser, SeparatesReasoningFromContent) {
  EXPECT_EQ(parsed_reply("<think>\nA\n\nB\n</think>\n\nC\n", Calls::none), "A\n\nB|C\n|");
  EXPECT_EQ(parsed_reply("A</think>\n\nC", Calls::none, true), "A|C|");
  EXPECT_EQ(parsed_reply("<think>cut sh", Calls::none), "cut sh||");
  EXPECT_EQ(parsed_reply("  use <think> tags", Calls::none), "|  use <think> tags|");
  EXPECT_EQ(parsed_reply("<th", Calls::none), "|<th|");
}

TEST(ReplyParser, ReadsQwensCalls) {
  EXPECT_EQ(parsed_reply("Wait.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": 1}}\n"
                         "</tool_call>\n<tool_call>\n{\"name\": \"g\", \"arguments\": "
                         "{\"b\": \"</tool_call>\"}}\n</tool_call>",
                         Calls::tagged),
            R"x(|Wait.|f({"a":1})g({"b":"</tool_call>"}))x");
}

TEST(ReplyParser, TypesQwenCodersParametersByTheSchema) {
  EXPECT_EQ(parsed_reply("<tool_call>\n<function=f>\n<parameter=zip>\n1234\n</parameter>\n"
                         "<parameter=days>\n3\n</parameter>\n</function>\n</tool_call>",
                         Calls::tagged),
            R"x(||f({"zip":"1234","days":3}))x");
}

TEST(ReplyParser, ReadsLlamasCalls) {
  const std::string call = R"({"name": "f", "parameters": {"a": "x;y"}})";
  EXPECT_EQ(parsed_reply(call + "; " + call, Calls::bare_json),
            R"x(||f({"a":"x;y"})f({"a":"x;y"}))x");
}

TEST(ReplyParser, LeavesWhatIsNoCallAsContent) {
  for (const std::string text :
       {"A\n<tool_call>\n{\"name\": \"f\", \"argu", "<tool_call>x</tool_call>y"}) {
    EXPECT_EQ(parsed_reply(text, Calls::tagged), "|" + text + "|");
  }
  const std::string person = R"({"name": "Ada", "born": 1815})";
  EXPECT_EQ(parsed_reply(person, Calls::bare_json), "|" + person + "|");
  const std::string unasked = R"(<tool_call>{"name": "f"}</tool_call>)";
  EXPECT_EQ(parsed_reply(unasked, Calls::none), "|" + unasked + "|");
}

}  // namespace
}  // namespace spillway::test
