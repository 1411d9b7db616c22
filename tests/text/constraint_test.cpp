// Calls under a constraint, against each template and the reply parser.
#include "constraint/constraint.hpp"

#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "constraint/compiler.hpp"
#include "support/files.hpp"
#include "text/infill.hpp"
#include "text/text_stream.hpp"
#include "vocabularies.hpp"

namespace spillway::test {
namespace {

using Strings = std::vector<std::string>;

struct TemplateFamily {
  std::string name;
  Strings markers;
};

std::ostream& operator<<(std::ostream& out, const TemplateFamily& family) {
  return out << family.name;
}

std::vector<TemplateFamily> families() {
  const Strings qwen = {"<think>", "</think>", "<tool_call>", "</tool_call>"};
  Strings glm = qwen;
  glm.insert(glm.end(), {"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"});
  const Strings mistral = {"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]"};
  return {{"GLM-4.6", glm},
          {"GLM-4.7-Flash", glm},
          {"glm_5_2", glm},
          {"glm_5_3", glm},
          {"deepseek_fenced", deepseek_markers()},
          {"deepseek_v3_1", deepseek_markers()},
          {"deepseek-ai-DeepSeek-V3.2", deepseek_markers()},
          {"deepseek-ai-DeepSeek-V4-Flash-0731", deepseek_markers()},
          {"deepseek_v4_1", deepseek_markers()},
          {"Kimi-K2-Thinking", kimi_markers()},
          {"kimi_k2_5", kimi_markers()},
          {"mimo_v2_5", qwen},
          {"unbroken_xml", qwen},
          {"MiniMax-M2", minimax_markers()},
          {"MiniMax-M3", minimax_markers()},
          {"qwen_3_8", qwen},
          {"Mistral-Small-3.2-24B-Instruct-2506", mistral},
          {"mistralai-Ministral-3-14B-Reasoning-2512", mistral},
          {"mistralai-Mistral-Nemo-Instruct-2407", mistral},
          {"Qwen-QwQ-32B", qwen},
          {"Qwen-Qwen2.5-7B-Instruct", qwen},
          {"Qwen-Qwen3-0.6B", qwen},
          {"Qwen3-Coder", qwen},
          {"Qwen3.5-4B", qwen},
          {"google-gemma-4-31B-it",
           {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|\"|>"}},
          {"meta-llama-Llama-3.1-8B-Instruct", {"<|python_tag|>"}},
          {"meta-llama-Llama-3.2-3B-Instruct", {}},
          {"meta-llama-Llama-3.3-70B-Instruct", {}},
          {"openai-gpt-oss-120b",
           {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"}}};
}

Json strict_tools() {
  return Json::parse(R"([
    {"type": "function", "function": {"name": "f", "description": "A", "strict": true,
      "parameters": {"type": "object", "additionalProperties": false,
        "required": ["city", "days", "where"],
        "properties": {
          "city": {"type": "string", "maxLength": 5},
          "days": {"type": "integer", "minimum": 1, "maximum": 9},
          "where": {"type": "array", "minItems": 1, "maxItems": 1, "items": {"enum": ["in", "out"]}}}}}},
    {"type": "function", "function": {"name": "g", "description": "B", "strict": true,
      "parameters": {"type": "object", "properties": {}, "additionalProperties": false}}}])");
}

void expect_valid(const ToolCall& call) {
  const Json arguments = Json::parse(call.arguments);
  if (call.name == "g") {
    EXPECT_EQ(arguments, Json::object());
    return;
  }
  EXPECT_EQ(call.name, "f");
  EXPECT_EQ(arguments.size(), 3);
  EXPECT_TRUE(arguments.at("city").is_string());
  EXPECT_THAT(arguments.at("days").dump(), testing::MatchesRegex("[1-9]"));
  EXPECT_THAT(arguments.at("where").dump(), testing::AnyOf(R"(["in"])", R"(["out"])"));
}

Vocabulary vocabulary_of(const TemplateFamily& family) {
  Vocabulary vocabulary = byte_vocabulary();
  vocabulary.chat_template = shared_template(family.name);
  for (const std::string& marker : family.markers)
    add_token(vocabulary, marker, TokenKind::control);
  return vocabulary;
}

class ConstrainedModel {
 public:
  explicit ConstrainedModel(const TemplateFamily& family, Json tools = strict_tools())
      : tools_(std::move(tools)),
        tokenizer_(vocabulary_of(family)),
        template_(tokenizer_),
        compiler_(tokenizer_),
        prompt_(template_.apply(question_, {.tools = &tools_})) {}

  // Of a model that says anything at all, and likes markers and the end.
  ReplyParts random_reply(const ReplyRules& rules, uint32_t seed) const {
    Constraint constraint = *compiler_.compile(rules, prompt_);
    std::mt19937 random(seed);
    std::vector<float> logits(tokenizer_.size());
    TextStream stream(Strings{});
    std::string text;
    while (text.size() < 20'000) {
      for (size_t i = 0; i < logits.size(); ++i) {
        logits[i] = std::generate_canonical<float, 24>(random) * (i < 256 ? 1 : 1.3F);
      }
      const auto masked = constraint.mask(logits);
      const auto token = static_cast<Token>(std::ranges::max_element(masked) - masked.begin());
      if (tokenizer_.ends_turn(token)) return ReplyParser(prompt_.reply).push(text, true);
      constraint.accept(token);
      text += stream.push(tokenizer_.piece(token), tokenizer_.markers().contains(token));
    }
    ADD_FAILURE() << "no end: " << text.substr(0, 200);
    return {};
  }

  // The tokens that the template writes for a call of f, from the end of the prompt on.
  std::vector<Token> written_call(const std::string& arguments) const {
    Json messages = question_;
    const Json call = {{"id", "abcd12345"},
                       {"function", {{"name", "f"}, {"arguments", arguments}}}};
    messages.push_back({{"role", "assistant"}, {"tool_calls", Json::array({call})}});
    const std::string text =
        template_.apply(messages, {.tools = &tools_, .add_generation_prompt = false}).text;
    const Dialect& dialect = prompt_.reply.dialect;
    const std::string_view opening = dialect.layout == Dialect::Layout::channels ? " to=functions"
                                     : dialect.call_open.empty()                 ? "{\"name\""
                                                                 : dialect.call_open;
    const std::string thought(prompt_.reply.starts_thinking() ? dialect.think_close : "");
    return tokenizer_.encode(thought + text.substr(text.rfind(opening)),
                             {.add_bos = false, .parse_special = true});
  }

  // What is read from as many of the tokens as the constraint allows.
  ReplyParts allowed_start(const ReplyRules& rules, const std::vector<Token>& tokens) const {
    Constraint constraint = *compiler_.compile(rules, prompt_);
    const std::vector<float> logits(tokenizer_.size());
    TextStream stream(Strings{});
    std::string text;
    std::string ended;
    for (const Token token : tokens) {
      if (tokenizer_.ends_turn(token) || std::isinf(constraint.mask(logits)[token])) break;
      constraint.accept(token);
      text += stream.push(tokenizer_.piece(token), tokenizer_.markers().contains(token));
      if (std::isinf(constraint.mask(logits)[*tokenizer_.vocabulary().eos])) continue;
      if (!ReplyParser(prompt_.reply).push(text, true).calls.empty() && ended.empty()) ended = text;
    }
    return ReplyParser(prompt_.reply).push(ended, true);
  }

 private:
  Json tools_;
  Json question_ = Json::array({{{"role", "user"}, {"content", "Hi"}}});
  Tokenizer tokenizer_;
  ChatTemplate template_;
  ConstraintCompiler compiler_;
  ChatPrompt prompt_;
};

class ConstrainedCalls : public testing::TestWithParam<TemplateFamily> {
 protected:
  void SetUp() override { REQUIRE_TEST_DATA(); }
};

INSTANTIATE_TEST_SUITE_P(, ConstrainedCalls, testing::ValuesIn(families()));

TEST_P(ConstrainedCalls, WhateverARequiredCallSaysIsReadAsValidCalls) {
  const ConstrainedModel model(GetParam());
  for (uint32_t seed = 0; seed < 20; ++seed) {
    const ReplyParts reply = model.random_reply({.calls = {.required = true}}, seed);
    EXPECT_EQ(reply.content, "") << seed;
    EXPECT_FALSE(reply.calls.empty()) << seed;
    std::ranges::for_each(reply.calls, expect_valid);
  }
}

TEST_P(ConstrainedCalls, WithAFormatTheReplyIsEitherTheAnswerOrCalls) {
  const ConstrainedModel model(GetParam());
  const AnswerForm form{AnswerForm::Kind::regex, "yes|no"};
  for (uint32_t seed = 0; seed < 20; ++seed) {
    const ReplyParts reply = model.random_reply({form}, seed);
    if (reply.calls.empty()) {
      EXPECT_THAT(reply.content, testing::AnyOf("yes", "no")) << seed;
    } else {
      EXPECT_EQ(reply.content, "") << seed;
    }
    std::ranges::for_each(reply.calls, expect_valid);
  }
}

TEST_P(ConstrainedCalls, ACallThatTheModelChoosesIsValid) {
  const ConstrainedModel model(GetParam());
  for (uint32_t seed = 0; seed < 20; ++seed) {
    std::ranges::for_each(model.random_reply({}, seed).calls, expect_valid);
  }
}

TEST_P(ConstrainedCalls, TheTemplatesOwnCallIsAllowedUnlessItBreaksTheSchema) {
  const ConstrainedModel model(GetParam());
  const std::string valid = R"({"city":"Köln","days":3,"where":["out"]})";
  const std::string invalid = R"({"city":"Köln","days":0,"where":["out"]})";
  for (const bool required : {false, true}) {
    const ReplyRules rules{.calls = {.required = required}};
    const ReplyParts reply = model.allowed_start(rules, model.written_call(valid));
    ASSERT_EQ(reply.calls.size(), 1);
    EXPECT_EQ(reply.calls[0].arguments, valid);
    EXPECT_TRUE(model.allowed_start(rules, model.written_call(invalid)).calls.empty());
  }
}

// Its values are easily taken for one another where they have no quotes.
TEST_P(ConstrainedCalls, NestedValuesAreReadAsTheTypesThatWereWritten) {
  const ConstrainedModel model(GetParam(), Json::parse(R"([
    {"type": "function", "function": {"name": "f", "description": "A", "strict": true,
      "parameters": {"type": "object", "required": ["box", "fixed", "either"], "properties": {
        "box": {"type": "object", "required": ["item", "rows"], "properties": {
          "item": {"enum": ["1", "true", ""]},
          "rows": {"type": "array", "maxItems": 1, "items": {"enum": [1, null]}}}},
        "fixed": {"const": {"a": ["2", {}]}},
        "either": {"type": ["integer", "string"], "minimum": 7, "maximum": 7,
                   "pattern": "^[0-9x]$"}}}}}])"));
  for (uint32_t seed = 0; seed < 20; ++seed) {
    const ReplyParts reply = model.random_reply({.calls = {true, false}}, seed);
    ASSERT_EQ(reply.calls.size(), 1) << seed << reply.content;
    EXPECT_THAT(reply.calls[0].arguments,
                testing::MatchesRegex(R"x(\{"box":\{"item":"(1|true)?","rows":\[(1|null)?\]\},)x"
                                      R"x("fixed":\{"a":\["2",\{\}\]\},"either":(7|"[0-9x]")\})x"));
  }
}

TEST(ConstrainedAnswers, FollowAFreeThoughtInEachTemplate) {
  REQUIRE_TEST_DATA();
  std::vector<TemplateFamily> all = families();
  for (const char* name : {"HuggingFaceTB-SmolLM3-3B", "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
                           "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"}) {
    all.push_back({name, {"<think>", "</think>"}});
  }
  size_t thoughts = 0;
  for (const TemplateFamily& family : all) {
    const ConstrainedModel model(family, Json::array());
    for (uint32_t seed = 0; seed < 8; ++seed) {
      const ReplyParts reply =
          model.random_reply({AnswerForm{AnswerForm::Kind::regex, "yes|no"}}, seed);
      EXPECT_THAT(reply.content, testing::AnyOf("yes", "no")) << family;
      thoughts += reply.reasoning.empty() ? 0 : 1;
    }
  }
  EXPECT_GT(thoughts, all.size());
}

TEST(Infill, PutsEachTextAfterItsTokenAndKeepsItText) {
  Vocabulary vocabulary = byte_vocabulary();
  vocabulary.add_space_prefix = true;
  EXPECT_FALSE(Infill::of(Tokenizer(vocabulary)));
  Vocabulary codestral = vocabulary;
  for (const char* name : {"▁<PRE>", "▁<SUF>", "▁<MID>"}) {
    add_token(vocabulary, name, TokenKind::control);
  }
  for (const char* name : {"[PREFIX]", "[SUFFIX]"}) add_token(codestral, name, TokenKind::control);
  // As Code Llama's and Mistral's own code have it: only the prefix gets SentencePiece's space.
  EXPECT_THAT(Infill::of(Tokenizer(vocabulary)).value().prompt("a", "<s>"),
              testing::ElementsAre(256, 258, ' ', 'a', 259, '<', 's', '>', 260));
  EXPECT_THAT(Infill::of(Tokenizer(codestral)).value().prompt("a", "b"),
              testing::ElementsAre(256, 259, 'b', 258, ' ', 'a'));
}

TEST(Infill, KnowsTheTokensOfDeepSeekGlmAndMiniMax) {
  for (const Strings& spellings : {Strings{"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},
                                   Strings{"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},
                                   Strings{"<fim_prefix>", "<fim_suffix>", "<fim_middle>"}}) {
    Vocabulary vocabulary = byte_vocabulary();
    for (const std::string& name : spellings) add_token(vocabulary, name, TokenKind::control);
    for (const char* name : {"<fim_pad>", "<reponame>"}) {
      add_token(vocabulary, name, TokenKind::control);
    }
    const Tokenizer tokenizer(vocabulary);
    const Infill infill = Infill::of(tokenizer).value();
    EXPECT_THAT(infill.prompt("a", "b"), testing::ElementsAre(256, 258, 'a', 259, 'b', 260));
    EXPECT_THAT(infill.end_tokens(), testing::ElementsAre(258, 259, 260, 261, 262));
  }
}

}  // namespace
}  // namespace spillway::test
