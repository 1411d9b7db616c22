// The dialects in which a turn's calls share one section: DeepSeek, Kimi and MiniMax.
#include "family.hpp"

namespace spillway::test {
namespace {

using testing::EndsWith;
using testing::HasSubstr;

// Of calls that are given as their heads and bodies.
using Calls = std::vector<std::pair<std::string, std::string>>;

std::string kimi_calls(const Calls& calls) {
  std::string text = "<|tool_calls_section_begin|>";
  for (const auto& [id, json] : calls) {
    text += fmt::format("<|tool_call_begin|>{}<|tool_call_argument_begin|>{}<|tool_call_end|>", id,
                        json);
  }
  return text + "<|tool_calls_section_end|>";
}

std::string deepseek_calls(const Calls& calls, std::string_view between = "") {
  std::string text;
  for (const auto& [head, body] : calls) {
    text += fmt::format("{}<｜tool▁call▁begin｜>{}<｜tool▁sep｜>{}<｜tool▁call▁end｜>",
                        text.empty() ? "" : between, head, body);
  }
  return "<｜tool▁calls▁begin｜>" + text + "<｜tool▁calls▁end｜>";
}

// With `prefix` for each ^.
std::string prefixed(std::string_view prefix, std::string_view text) {
  std::string whole;
  for (const char next : text) whole += next == '^' ? std::string(prefix) : std::string(1, next);
  return whole;
}
std::string dsml(std::string_view text) { return prefixed("｜DSML｜", text); }
std::string m3(std::string_view text) { return prefixed("]<]minimax[>[", text); }

class Sections : public testing::Test {
 protected:
  void SetUp() override { REQUIRE_TEST_DATA(); }

  static Family kimi2() { return {"Kimi-K2-Thinking", kimi_markers()}; }
  static Family kimi2_5() { return {"kimi_k2_5", kimi_markers()}; }
  static Family deepseek(const std::string& name) { return {name, deepseek_markers()}; }
  static Family deepseek4() { return deepseek("deepseek-ai-DeepSeek-V4-Flash-0731"); }
  static Family minimax(const std::string& version) {
    return {"MiniMax-" + version, minimax_markers()};
  }

  const std::string json = R"({"zip": "a, \"b\": \\", "days": [1, 2]})";
  const std::string both = R"x(f({"zip":"a, \"b\": \\","days":[1,2]})g({}))x";
};

TEST_F(Sections, KimiNamesTheFunctionInTheCallsId) {
  const std::string calls = kimi_calls({{"functions.f:0", json}, {"functions.g:1", "{}"}});
  EXPECT_EQ(kimi2().read("Wait." + calls), "|Wait.|" + both);
  kimi2().expect_round_trip("<think>Hm.</think>" + calls, "Hm.||" + both);
  kimi2_5().expect_round_trip("Hm.</think>Wait." + calls, "Hm.|Wait.|" + both);
  kimi2_5().expect_round_trip(calls, "||" + both, {.thinking = false});
  kimi2().expect_nothing_lost(kimi_calls({{"functions.f:0", json}}));
  EXPECT_EQ(kimi2().read(kimi_calls({{" functions.a.b:c:12 ", "{}"}, {"f2", "{}"}})),
            "||a.b:c({})f2({})");
}

TEST_F(Sections, KimisCallsAreNumberedThroughTheWholeHistory) {
  const Json messages = Json::parse(R"([{"role": "user", "content": "Hi"},
    {"role": "assistant", "function_call": {"name": "f"}}, {"role": "function", "content": "A"},
    {"role": "assistant", "tool_calls": [
      {"id": "x", "function": {"name": "f"}}, {"id": "y", "function": {"name": "g"}}]},
    {"role": "tool", "tool_call_id": "y", "content": "C"},
    {"role": "tool", "tool_call_id": "x", "content": "B"}])");
  for (const Family& model : {kimi2(), kimi2_5()}) {
    const std::string text = model.prompt(messages).text;
    EXPECT_THAT(text, HasSubstr(kimi_calls({{"functions.f:1", "{}"}, {"functions.g:2", "{}"}})));
    for (const char* result : {"f:0\nA", "f:1\nB", "g:2\nC"}) {
      EXPECT_THAT(text, HasSubstr(fmt::format("## Return of functions.{}", result)));
    }
  }
}

TEST_F(Sections, DeepSeekV3AndR1FenceTheirJson) {
  const std::pair<std::string, std::string> first = {"function", "f\n```json\n" + json + "\n```"};
  const std::string calls = deepseek_calls({first, {"function", "g\n```json\n{}\n```"}}, "\n");
  const Family model = deepseek("deepseek_fenced");
  model.expect_round_trip("Wait." + calls, "|Wait.|" + both);
  model.expect_round_trip(calls, "||" + both);
  model.expect_nothing_lost(deepseek_calls({first}));
  EXPECT_EQ(model.read("<think>\nHm.\n</think>\n" + calls), "Hm.||" + both);
}

TEST_F(Sections, DeepSeekV31WritesANameAndJson) {
  const std::string calls = deepseek_calls({{"f", json}, {"g", "{}"}});
  for (const Family& model : {deepseek("deepseek_v3_1"), deepseek("deepseek_v3_1_objects")}) {
    model.expect_round_trip("Wait." + calls, "|Wait.|" + both);
    EXPECT_EQ(model.read("Hm.</think>" + calls, {.thinking = true}), "Hm.||" + both);
  }
  deepseek("deepseek_v3_1").expect_nothing_lost(deepseek_calls({{"f", json}}));
  EXPECT_EQ(deepseek("deepseek_v3_1").read(deepseek_calls({{"function", "{}"}})), "||function({})");
}

// The text is that of the model card.
TEST_F(Sections, DeepSeekV31GetsItsToolsAfterTheSystemPrompt) {
  const Json tools = Json::parse(R"([{"type": "function", "function": {"name": "f",
    "description": "<｜tool▁sep｜>", "parameters": {"type": "object"}}}])");
  const Json messages =
      Json::parse(R"([{"role": "system", "content": "S"}, {"role": "user", "content": "Hi"}])");
  const ChatPrompt prompt = deepseek("deepseek_v3_1").prompt(messages, {.tools = &tools});
  EXPECT_EQ(prompt.text,
            R"(<s>S

## Tools
You have access to the following tools:

### f
Description: <｜tool▁sep｜>

Parameters: {"type": "object"}

IMPORTANT: ALWAYS adhere to this exact format for tool use:
)"
            "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>tool_call_name<｜tool▁sep｜>"
            "tool_call_arguments<｜tool▁call▁end｜>{{additional_tool_calls}}<｜tool▁calls▁end｜>"
            R"(

Where:
- `tool_call_name` must be an exact match to one of the available tools
- `tool_call_arguments` must be valid JSON that strictly follows the tool's Parameters Schema
- For multiple tool calls, chain them directly without separators or spaces
<｜User｜>Hi<｜Assistant｜></think>)");
  // BOS, the example's five and </think>, but none from the description.
  EXPECT_EQ(std::ranges::count_if(prompt.tokens, [](Token token) { return token > 255; }), 7);
}

TEST_F(Sections, DsmlSaysWhichValuesAreStrings) {
  const auto calls = [](std::string_view prefix, std::string_view section) {
    return prefixed(prefix, fmt::format("<^{0}>\n<^invoke name=\"f\">\n"
                                        "<^parameter name=\"days\" string=\"true\">3</^parameter>\n"
                                        "<^parameter name=\"zip\" string=\"false\">{{\"a\": [1]}}"
                                        "</^parameter>\n</^invoke>\n<^invoke name=\"g\">\n"
                                        "<^parameter name=\"a\" string=\"true\">\n<b>\n"
                                        "</^parameter>\n</^invoke>\n</^{0}>",
                                        section));
  };
  const std::string parsed = R"x(Hm.|Wait.|f({"days":"3","zip":{"a":[1]}})g({"a":"\n<b>\n"}))x";
  const std::string lead = "Hm.</think>Wait.\n\n";
  const ChatOptions thinks{.thinking = true};
  deepseek("deepseek-ai-DeepSeek-V3.2")
      .expect_round_trip(lead + calls("｜DSML｜", "function_calls"), parsed, thinks);
  deepseek4().expect_round_trip(lead + calls("｜DSML｜", "tool_calls"), parsed, thinks);
  deepseek("deepseek_v4_1").expect_round_trip(lead + calls("｜DSML｜ ", "calls"), parsed);
  deepseek4().expect_round_trip(
      dsml("\n\n<^tool_calls>\n<^invoke name=\"f\">\n\n</^invoke>\n</^tool_calls>"), "||f({})");
  deepseek4().expect_nothing_lost(
      dsml("<^tool_calls>\n<^invoke name=\"f\">\n<^parameter name=\"a\" string=\"false\">1"
           "</^parameter>\n</^invoke>\n</^tool_calls>"));
}

TEST_F(Sections, MiniMaxM2IsTypedByTheSchema) {
  const std::string call =
      "<invoke name=\"f\">\n<parameter name=\"zip\">12</parameter>\n"
      "<parameter name=\"days\">3</parameter>\n<parameter name=\"at\">[1, null]</parameter>\n"
      "<parameter name=\"note\">\n</parameter> b\n</parameter>\n</invoke>\n";
  const std::string parsed =
      R"x(f({"zip":"12","days":3,"at":[1,null],"note":"\n</parameter> b\n"}))x";
  const std::string section = "<minimax:tool_call>\n" + call + call + "</minimax:tool_call>";
  minimax("M2").expect_round_trip("Hm.\n</think>\n\nWait.\n" + section,
                                  "Hm.|Wait.|" + parsed + parsed);
  EXPECT_EQ(minimax("M2").read("Hm.\n" + section), "Hm.||" + parsed + parsed);
}

TEST_F(Sections, MiniMaxM2KeepsAnXmlFileWithTagsLikeItsOwn) {
  const std::string file =
      "<service>\n  <parameter name=\"days\">1</parameter>\n"
      "  <parameter name=\"B\">2</parameter>\n</service>\n";
  minimax("M2").expect_round_trip(
      "Hm.\n</think>\n\n\n<minimax:tool_call>\n<invoke name=\"f\">\n<parameter name=\"zip\">" +
          file + "</parameter>\n</invoke>\n</minimax:tool_call>",
      "Hm.||f(" + Json{{"zip", file}}.dump() + ")");
}

TEST_F(Sections, MiniMaxM3WritesListsAndObjectsAsElements) {
  const std::string calls = m3(
      "^<tool_call>\n^<invoke name=\"f\">^<zip>12^</zip>^<days>3^</days>"
      "^<codes>^<item>1^</item>^<item>2^</item>^</codes>^<box>^<item>4^</item>^</box>"
      "^<at>^<item>^<think>true^</think>^<b>\n</b>\n^</b>^</item>^</at>^</invoke>\n"
      "^<invoke name=\"f\">^<codes>^</codes>^<box>^</box>^<zip>^</zip>^</invoke>\n^</tool_call>");
  const std::string parsed =
      R"x(f({"zip":"12","days":3,"codes":["1","2"],"box":{"item":"4"},)x"
      R"x("at":[{"think":true,"b":"\n</b>\n"}]})f({"codes":[],"box":{},"zip":""}))x";
  const Family model = minimax("M3");
  model.expect_round_trip("<mm:think>Hm.</mm:think>Wait." + calls, "Hm.|Wait.|" + parsed);
  model.expect_round_trip("</mm:think>" + calls, "||" + parsed);
  model.expect_round_trip("Hm.</mm:think>" + calls, "Hm.||" + parsed, {.thinking = true});
  model.expect_nothing_lost(
      m3("^<tool_call>\n^<invoke name=\"f\">^<zip>1^</zip>^</invoke>\n^</tool_call>"));
  std::string deep = "^<tool_call>^<invoke name=\"f\">";
  for (const char* tag : {"^<a>", "^</a>"}) {
    for (int times = 0; times < 100; ++times) deep += tag;
  }
  deep = m3(deep + "^</invoke>^</tool_call>");
  EXPECT_EQ(model.read(deep), "|" + deep + "|");
}

TEST_F(Sections, TheThinkingSwitchReachesEachTemplateByItsOwnName) {
  const auto expect = [](const Family& model, const char* on, const char* off) {
    EXPECT_THAT(model.prompt(Family::question(), {.thinking = true}).text, EndsWith(on));
    EXPECT_THAT(model.prompt(Family::question(), {.thinking = false}).text, EndsWith(off));
  };
  expect(kimi2_5(), "<think>", "<think></think>");
  expect(deepseek("deepseek_v3_1"), "<think>", "</think>");
  expect(deepseek("deepseek_v4_1"), "<think>", "</think>");
  expect(minimax("M3"), "<mm:think>", "</mm:think>");
}

TEST_F(Sections, OrdinaryTextIsNoPartOfAMarker) {
  const std::string call = dsml("<^tool_calls><^invoke name=\"f\"></^invoke></^tool_calls>");
  EXPECT_EQ(deepseek4().read("<｜DS¦ML｜" + call.substr(dsml("<^").size())), "|" + call + "|");
  EXPECT_EQ(deepseek4().read(dsml("<^tool_calls><^invoke name=\"f\">"
                                  "<^parameter name=\"a\" string=\"true\"></｜DS¦ML｜parameter>"
                                  "</｜DS¦ML｜invoke></^parameter></^invoke></^tool_calls>")),
            dsml(R"x(||f({"a":"</^parameter></^invoke>"}))x"));
  EXPECT_EQ(minimax("M3").read(m3("^<tool_call>^<invoke name=\"f\">^<zip>]<]mini¦max[>[</zip>"
                                  "^</zip>^</invoke>^</tool_call>")),
            m3(R"x(||f({"zip":"^</zip>"}))x"));
}

TEST_F(Sections, ASlipWithOneReadingIsRead) {
  const auto expect_both = [](const Family& model, const std::string& text) {
    EXPECT_EQ(model.read(text, {.thinking = false}), R"x(||f({"zip":"a","days":2})g({}))x") << text;
  };
  const std::string sloppy = R"({"zip": "a", "days": 2,})";
  const std::string calls = kimi_calls({{"functions.f:0", sloppy}, {"functions.g:1", "{"}});
  expect_both(kimi2(), calls);
  expect_both(kimi2(), calls.substr(calls.find("<|tool_call_begin|>")));
  expect_both(deepseek("deepseek_fenced"),
              "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n" + sloppy +
                  "<｜tool▁call▁begin｜>g<｜tool▁sep｜>{}<｜tool▁call▁end｜>");
  expect_both(deepseek4(),
              dsml("<^tool_calls><^invoke name=\"f\"><^parameter name=\"zip\" string=\"false\">a\n"
                   "<^parameter name=\"days\">2</^parameter><^invoke name=g></^tool_calls>"));
  expect_both(minimax("M3"),
              m3("^<tool_call>^<invoke name=\"f\">\n^<zip>a^</zap>\n^<days>2^</days>^</invoke>"
                 "^<invoke name=\"g\">^</tool_call>"));
}

TEST_F(Sections, ArgumentsStreamAsTheyAreWritten) {
  const std::string early = R"({"days":2,"zip":"é\"\n😀 <a)";
  const std::string begun = R"({"days": 2, "zip": "\u00e9\"\n\ud83d\ude00 <a)";
  const std::string text = "é\"\n😀 <a";
  // Each is the second call of its section.
  const auto expect = [&](const Family& model, const std::string& calls) {
    const size_t cut = calls.find("> b");
    model.expect_streamed(calls.substr(0, cut), early, calls.substr(cut), early + R"(> b"})");
  };
  const std::string whole = begun + "> b\"}";
  expect(kimi2(), kimi_calls({{"functions.f:0", json}, {"functions.f:1", whole}}));
  expect(deepseek("deepseek_v3_1"), deepseek_calls({{"f", "{}"}, {"f", whole}}));
  expect(deepseek("deepseek_fenced"),
         deepseek_calls({{"function", "f\n```json\n" + json + "\n```"},
                         {"function", "f\n```json\n" + whole + "\n```"}}));
  expect(deepseek4(), dsml("<^tool_calls>\n<^invoke name=\"f\">\n</^invoke>\n<^invoke name=\"f\">\n"
                           "<^parameter name=\"days\" string=\"false\">2</^parameter>\n"
                           "<^parameter name=\"zip\" string=\"true\">" +
                           text + "> b</^parameter>\n</^invoke>\n</^tool_calls>"));
  expect(minimax("M2"),
         "</think><minimax:tool_call>\n<invoke name=\"f\">\n</invoke>\n<invoke name=\"f\">\n"
         "<parameter name=\"days\">2</parameter>\n<parameter name=\"zip\">" +
             text + "> b</parameter>\n</invoke>\n</minimax:tool_call>");
  expect(minimax("M3"), m3("^<tool_call>\n^<invoke name=\"f\">^</invoke>\n^<invoke name=\"f\">"
                           "^<days>2^</days>^<zip>" +
                           text + "> b^</zip>^</invoke>\n^</tool_call>"));
  minimax("M3").expect_streamed(m3("^<tool_call>^<invoke name=\"f\">^<codes>^<item>1"),
                                R"({"codes":["1)", m3("2^</item>^</codes>^</invoke>^</tool_call>"),
                                R"({"codes":["12"]})");
}

TEST_F(Sections, TheAssistantsLastMessageIsContinued) {
  const Json begun = {{"content", "It is "}};
  const Json thought = {{"reasoning_content", "H"}};
  deepseek("deepseek_v3_1")
      .expect_continued(begun, "Hi<｜Assistant｜></think>It is ", "blue", "|blue|");
  deepseek4().expect_continued(thought, "Hi<｜Assistant｜><think>H", "m.</think>Yes", "m.|Yes|");
  kimi2_5().expect_continued(begun, "<|im_middle|><think></think>It is ", "blue", "|blue|");
  minimax("M2").expect_continued(thought, "]~b]ai\n<think>\nH", "m.</think>Yes", "m.|Yes|");
  minimax("M3").expect_continued({{"content", "<mm:think>H"}}, "]~b]ai\n<mm:think>H",
                                 "m.</mm:think>Yes", "m.|Yes|");
}

}  // namespace
}  // namespace spillway::test
