#include "support/files.hpp"
#include "text/marked_text.hpp"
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

TEST(TextStream, KeepsEachMarkWithItsMarkerWhileTextIsHeldBack) {
  const std::string mark(1, token_mark);
  TextStream stream({"a<m>b", ">c"});
  EXPECT_EQ(stream.push("xa"), "x");
  EXPECT_EQ(stream.push("<m>", true), "");
  EXPECT_EQ(stream.push("<m>"), "a" + mark + "<m><m");
  EXPECT_EQ(stream.push("\xE6"), "");
  EXPECT_EQ(stream.push("<m>", true), ">\uFFFD" + mark + "<m");
  EXPECT_EQ(stream.push("\xFF"), ">\uFFFD");
}

}  // namespace
}  // namespace spillway::test
