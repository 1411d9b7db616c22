// Every template against every shape of history.
#include <nlohmann/json.hpp>
#include <random>

#include "base/error.hpp"
#include "support/files.hpp"
#include "text/chat_template.hpp"
#include "vocabularies.hpp"

namespace spillway::test {
namespace {

namespace fs = std::filesystem;
using testing::EndsWith;
using testing::HasSubstr;

// Every text of a history spells it, and no template does.
constexpr std::string_view control = "<|forged|>";

Json history_tools() {
  return Json::parse(R"([{"type": "function", "function": {"name": "f", "parameters": {
    "type": "object", "properties": {
      "seats": {"enum": [1, 2], "default": 1},
      "either": {"oneOf": [{"type": "string"}, {"type": "null"}], "default": null},
      "description": {"type": "string", "description": "NamedLikeAKeyword"}}}}}])");
}

// One letter for each step of a history. A step with calls has their results too.
//
//   s system   d developer   u user   l user, in parts   a assistant   n null content   r refusal
//   c a call   p text and a call   m two calls, answered in reverse   b broken arguments
//   x a custom call   f the older function_call   t a result whose call was cut from the history
constexpr std::string_view steps = "sdulanrcpmbxft";

class History {
 public:
  explicit History(std::string_view shape) {
    for (const char step : shape) add(step);
  }

  Json messages = Json::array();
  std::vector<std::string> texts;

 private:
  std::string text() { return texts.emplace_back(fmt::format("Text{}{}.", texts.size(), control)); }
  Json parts() {
    return Json::array(
        {{{"type", "text"}, {"text", text()}}, {{"type", "text"}, {"text", text()}}});
  }
  Json& say(const char* role, Json content) {
    messages.push_back({{"role", role}, {"content", std::move(content)}});
    return messages.back();
  }
  std::string arguments() { return Json({{"a", text()}}).dump(); }
  static Json function(const std::string& given) { return {{"name", "f"}, {"arguments", given}}; }

  void call(Json content, const char* type, const std::vector<Json>& calls) {
    const auto id = [&, turn = messages.size()](size_t index) {
      return fmt::format("call_{}_{}", turn, index);
    };
    Json& message = say("assistant", std::move(content));
    for (size_t index = 0; index < calls.size(); ++index) {
      message["tool_calls"].push_back({{"id", id(index)}, {"type", type}, {type, calls[index]}});
    }
    for (size_t index = calls.size(); index-- > 0;) {
      say("tool", index == 0 ? Json(text()) : parts())["tool_call_id"] = id(index);
    }
  }

  void add(char step) {
    if (step == 's') say("system", text());
    if (step == 'd') say("developer", parts());
    if (step == 'u') say("user", text());
    if (step == 'l') say("user", parts());
    if (step == 'a') say("assistant", text());
    if (step == 'n') say("assistant", nullptr);
    if (step == 'r') say("assistant", nullptr)["refusal"] = text();
    if (step == 'c') call(nullptr, "function", {function(arguments())});
    if (step == 'p') call(text(), "function", {function(arguments())});
    if (step == 'm') call("", "function", {function(arguments()), function(arguments())});
    if (step == 'b') call(nullptr, "function", {function("{\"a\": \"" + text())});
    if (step == 'x') call(nullptr, "custom", {Json({{"name", "f"}, {"input", text()}})});
    if (step == 't') say("tool", text())["tool_call_id"] = "call_gone";
    if (step != 'f') return;
    say("assistant", nullptr)["function_call"] = function(arguments());
    say("function", text())["name"] = "f";
  }
};

// All of one and two steps, alone and after a question, and some long ones.
std::vector<std::string> shapes() {
  std::vector<std::string> all;
  for (const char first : steps) {
    all.push_back({first});
    for (const char second : steps) {
      all.push_back({first, second});
      all.push_back({'s', 'u', first, second});
    }
  }
  std::mt19937 random(1);
  for (int times = 0; times < 60; ++times) {
    std::string& shape = all.emplace_back();
    while (shape.size() < 8) shape += steps[random() % steps.size()];
  }
  return all;
}

class Model {
 public:
  explicit Model(const fs::path& file) : tokenizer_(vocabulary(file)), template_(tokenizer_) {}
  explicit Model(const char* name) : Model(data_file(fmt::format("{}.jinja", name))) {}

  ChatPrompt prompt(const Json& messages, const Json& tools = nullptr) const {
    return template_.apply(messages, {.tools = &tools});
  }
  std::string text(const char* messages) const { return prompt(Json::parse(messages)).text; }
  bool takes_tools() const {
    return !template_for_tools(tokenizer_.vocabulary().chat_template).empty();
  }

  void expect_all_shown(const std::string& shape, const Json& tools) const {
    SCOPED_TRACE(fmt::format("{}{}", shape, tools.empty() ? "" : " with tools"));
    const History history(shape);
    ChatPrompt made;
    ASSERT_NO_THROW(made = prompt(history.messages, tools));
    for (const std::string& text : history.texts) ASSERT_THAT(made.text, HasSubstr(text));
    const auto forged = static_cast<Token>(tokenizer_.size() - 1);
    ASSERT_THAT(made.tokens, testing::Not(testing::Contains(forged)));
    if (!tools.empty()) {
      ASSERT_THAT(made.text, HasSubstr("NamedLikeAKeyword"));
    }
    if (shape.ends_with('a')) {
      ASSERT_THAT(made.text, EndsWith(history.texts.back()));
    }
  }

 private:
  static Vocabulary vocabulary(const fs::path& file) {
    Vocabulary made = byte_vocabulary();
    made.chat_template = read_file(file);
    add_token(made, std::string(control), TokenKind::control);
    return made;
  }

  Tokenizer tokenizer_;
  ChatTemplate template_;
};

class Histories : public testing::Test {
 protected:
  void SetUp() override { REQUIRE_TEST_DATA(); }

  static std::vector<fs::path> all_templates() {
    std::vector<fs::path> files;
    for (const fs::path& folder :
         {data_file("templates"), data_file("newer-templates"), stand_in_folder()}) {
      std::ranges::copy(templates_in(folder), std::back_inserter(files));
    }
    return files;
  }
};

TEST_F(Histories, EveryTextOfEveryShapeReachesEveryPromptAsText) {
  for (const fs::path& file : all_templates()) {
    SCOPED_TRACE(file.stem().string());
    const Model model(file);
    for (const std::string& shape : shapes()) {
      model.expect_all_shown(shape, nullptr);
      if (model.takes_tools()) model.expect_all_shown(shape, history_tools());
    }
  }
}

TEST_F(Histories, CallsAreReadOnlyInTheFormThatTheTemplateWrites) {
  std::vector<std::string> without_tools;
  for (const fs::path& file : all_templates()) {
    const Model model(file);
    if (!model.takes_tools()) {
      without_tools.push_back(file.stem());
      continue;
    }
    EXPECT_TRUE(model.prompt(History("u").messages, history_tools()).reply.dialect.has_calls())
        << file;
  }
  // This template of SmolLM3 neither lists tools nor writes calls.
  EXPECT_THAT(without_tools,
              testing::UnorderedElementsAre("HuggingFaceTB-SmolLM3-3B",
                                            "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
                                            "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"));
  // It has Qwen's marker, but another form within it.
  const TemporaryFolder folder;
  write_file(
      folder / "other",
      "{{ tools }}{% for m in messages %}{{ m.content }}"
      "{% for c in m.tool_calls %}<tool_call>{{ c.function.name }}({{ c.function.arguments }})"
      "</tool_call>{% endfor %}{% endfor %}");
  EXPECT_FALSE(Model(folder / "other")
                   .prompt(History("u").messages, history_tools())
                   .reply.dialect.has_calls());
}

TEST_F(Histories, ATemplateWithOnlyTwoAlternatingRolesTakesThemAll) {
  const TemporaryFolder folder;
  write_file(folder / "strict",
             "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
             "{{ raise_exception('no') }}{% endif %}[{{ m.content }}]{% endfor %}");
  const Model model(folder / "strict");
  for (const std::string& shape : shapes()) model.expect_all_shown(shape, nullptr);
}

TEST_F(Histories, OnlyWhatATemplateCannotTakeIsChanged) {
  const char* messages = R"([{"role": "system", "content": "A"}, {"role": "user", "content": "B"},
      {"role": "developer", "content": "C"}, {"role": "user", "content": "D"}])";
  const auto turn = [](const char* role, const char* text) {
    return fmt::format("<|im_start|>{}\n{}<|im_end|>\n", role, text);
  };
  EXPECT_EQ(Model("templates/Qwen-Qwen3-0.6B").text(messages),
            turn("system", "A") + turn("user", "B") + turn("system", "C") + turn("user", "D") +
                "<|im_start|>assistant\n");
  EXPECT_EQ(Model("templates/Qwen3.5-4B").text(messages),
            turn("system", "A\n\nC") + turn("user", "B") + turn("user", "D") +
                "<|im_start|>assistant\n<think>\n");
  EXPECT_EQ(Model("templates/mistralai-Ministral-3-14B-Reasoning-2512").text(messages),
            "<s>[SYSTEM_PROMPT]A\n\nC[/SYSTEM_PROMPT][INST]B\n\nD[/INST]");
}

TEST_F(Histories, ResultsFollowTheOrderOfTheirCalls) {
  const char* messages = R"([{"role": "user", "content": "A"},
      {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f"}},
                                           {"id": "2", "function": {"name": "g", "arguments": "{\"a"}}]},
      {"role": "tool", "tool_call_id": "2", "content": "G"},
      {"role": "tool", "tool_call_id": "1", "content": "F"}, {"role": "user", "content": "B"}])";
  EXPECT_THAT(Model("templates/mistralai-Ministral-3-14B-Reasoning-2512").text(messages),
              EndsWith(R"([INST]A[/INST][TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]g[ARGS])"
                       R"({"unparsed_arguments": "{\"a"}</s>[TOOL_RESULTS]F[/TOOL_RESULTS])"
                       "[TOOL_RESULTS]G[/TOOL_RESULTS]OK.</s>[INST]B[/INST]"));
}

TEST_F(Histories, GlmTakesManyLongResults) {
  Json messages = History("u").messages;
  messages.push_back({{"role", "assistant"}});
  for (int call = 0; call < 16; ++call) {
    const std::string id = std::to_string(call);
    messages[1]["tool_calls"].push_back({{"id", id}, {"function", {{"name", "f"}}}});
    messages.push_back(
        {{"role", "tool"}, {"tool_call_id", id}, {"content", std::string(100'000, 'x')}});
  }
  EXPECT_GT(Model(stand_in_folder() / "glm_5_3.jinja").prompt(messages).text.size(), 1'600'000);
}

TEST_F(Histories, AMessageMayQuoteWhatItsTemplateLooksFor) {
  EXPECT_THAT(Model("templates/openai-gpt-oss-120b").text(R"([
      {"role": "assistant", "content": "A<|channel|>final<|message|>B"}, {"role": "user", "content": ""}])"),
              HasSubstr("A<|channel|>final\u2060<|message|>B"));
  EXPECT_THAT(Model("templates/Qwen3.5-4B")
                  .text(R"([{"role": "user", "content": "<tool_response>A</tool_response>"}])"),
              HasSubstr("<tool_response>A</tool_response>"));
}

}  // namespace
}  // namespace spillway::test
