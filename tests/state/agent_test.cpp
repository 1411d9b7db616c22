// An agent's rounds of tool calls, in published chat templates. A grammar has the model say its
// lines, and the template then writes them into the next prompt in its own way.
#include <nlohmann/json.hpp>

#include "../oracle/rewritten_gguf.hpp"
#include "constraint/compiler.hpp"
#include "conversations.hpp"

namespace spillway::test {
namespace {

struct Agent {
  std::string name;
  std::string model;
  std::string chat_template;
  std::vector<std::string> controls;  // the first ends a turn
  // The model's lines, with {0} for its reasoning and {1} for a file's name.
  std::string call;
  std::string answer;
};

void PrintTo(const Agent& agent, std::ostream* out) { *out << agent.name; }

// With a token for each byte, and then the template's own.
Pipeline pipeline_for(const Agent& agent, const TemporaryFolder& folder) {
  Metadata::Texts spellings;
  Metadata::Integers kinds;
  const auto add = [&](const std::string& spelling, TokenKind kind) {
    spellings.push_back(spelling);
    kinds.push_back(static_cast<int64_t>(kind));
  };
  for (const char* spelling : {"<unk>", "<s>"}) add(spelling, TokenKind::control);
  for (const std::string& spelling : agent.controls) add(spelling, TokenKind::control);
  for (int byte = 0; byte < 256; ++byte) {
    if (byte != ' ') add(fmt::format("<0x{:02X}>", byte), TokenKind::byte);
  }
  add("▁", TokenKind::normal);
  const Keys keys{{"context", "16384"}, {"tiers.device.weights", "20KiB"}, no_idle_vram};
  Pipeline pipeline = agent.model.starts_with("stories") ? story_pipeline(agent.model, keys)
                                                         : converted_pipeline(agent.model, keys);
  rewrite_gguf(pipeline.model, folder / "agent.gguf", [](Tensor&, std::string&) {},
               {{"tokenizer.ggml.model", std::string("llama")},
                {"tokenizer.ggml.tokens", spellings},
                {"tokenizer.ggml.token_type", kinds},
                {"tokenizer.ggml.scores", Metadata::Reals(kinds.size())},
                {"tokenizer.ggml.add_space_prefix", false},
                {"tokenizer.ggml.unknown_token_id", int64_t{0}},
                {"tokenizer.ggml.bos_token_id", int64_t{1}},
                {"tokenizer.ggml.eos_token_id", int64_t{2}},
                {"tokenizer.ggml.eot_token_id", int64_t{2}},
                {"tokenizer.ggml.eom_token_id", int64_t{2}},
                {"tokenizer.chat_template",
                 read_file(data_file("templates/" + agent.chat_template + ".jinja"))}});
  pipeline.model = folder / "agent.gguf";
  return pipeline;
}

AnswerForm grammar_of(const Tokenizer& tokenizer, const std::string& line) {
  std::string grammar = "root ::=";
  for (const Token token : tokenizer.encode(line, {.add_bos = false, .parse_special = true})) {
    grammar += fmt::format(" <[{}]>", token);
  }
  return {AnswerForm::Kind::gbnf, grammar};
}

void add_round(Json& messages, const std::string& reasoning, const std::string& file, bool calls) {
  Json said{
      {"role", "assistant"}, {"content", calls ? "" : file}, {"reasoning_content", reasoning}};
  if (calls) {
    const Json function{{"name", "read"}, {"arguments", Json{{"path", file}}.dump()}};
    said["tool_calls"] = {{{"id", "call" + file}, {"type", "function"}, {"function", function}}};
  }
  messages.push_back(said);
  messages.push_back(calls ? Json{{"role", "tool"},
                                  {"tool_call_id", "call" + file},
                                  {"content", "int main() { return 0; } // " + file}}
                           : Json{{"role", "user"}, {"content", "Look again."}});
}

class Agents : public testing::TestWithParam<Agent> {};

TEST_P(Agents, ComputeOnlyWhatIsNewOrRewrittenAndAtMostAPageMore) {
  REQUIRE_TEST_DATA();
  const Agent& agent = GetParam();
  const TemporaryFolder folder;
  Engine engine(pipeline_for(agent, folder));
  Generator generator(engine);
  const ChatTemplate chat_template(engine.tokenizer());
  const ConstraintCompiler compiler(engine.tokenizer());
  const Json tools = Json::parse(R"([{"type": "function", "function": {"name": "read",
      "description": "Reads a file.", "parameters": {"type": "object", "required": ["path"],
      "properties": {"path": {"type": "string", "description": "Its name."}}}}}])");
  Json messages{{{"role", "system"}, {"content", "You mend programs."}},
                {{"role", "user"}, {"content", "Find the fault."}}};

  std::vector<Token> said_so_far;
  uint64_t sent = 0;
  uint64_t computed = 0;
  uint64_t rewritten = 0;
  for (int round = 0; round < 23; ++round) {
    const bool calls = round % 7 != 6;
    const std::string file = fmt::format("{}.c", round);
    const std::string reasoning = fmt::format(
        "The fault was in none of the {} files so far, and so it is best to go on to "
        "the next of them.",
        round);
    const std::string line =
        fmt::format(fmt::runtime(calls ? agent.call : agent.answer), reasoning, file);
    const Request request{
        .prompt =
            chat_template.apply(messages, {.tools = &tools, .thinking = true, .now = 0}).tokens,
        .sampling = {.temperature = 0},
        .constraint = compiler.compile(grammar_of(engine.tokenizer(), line))};
    const Output reply = ask(generator, request);
    ASSERT_EQ(engine.tokenizer().encode(line, {.add_bos = false, .parse_special = true}),
              reply.tokens);

    const size_t unchanged = common_prefix(said_so_far, request.prompt);
    EXPECT_GE(reply.ending->cached_tokens + SPW_PAGE_SLOTS, unchanged) << round;
    EXPECT_EQ(reply.ending->cached_from[Tier::ram], reply.ending->cached_tokens) << round;
    sent += request.prompt.size();
    computed += request.prompt.size() - reply.ending->cached_tokens;
    rewritten += said_so_far.size() - unchanged;
    said_so_far = next_turn(request, reply, 0).prompt;
    add_round(messages, reasoning, file, calls);
    ask_aside(generator);
  }
  EXPECT_GT(rewritten, 0);
  EXPECT_LT(computed, sent / 4);
}

const std::vector<std::string> qwen_controls{"<|im_end|>", "<|im_start|>", "<think>",
                                             "</think>",   "<tool_call>",  "</tool_call>"};

INSTANTIATE_TEST_SUITE_P(
    , Agents,
    testing::Values(
        Agent{"dense", "stories260K", "Qwen-Qwen3-0.6B", qwen_controls,
              "<think>\n{0}\n</think>\n\n<tool_call>\n"
              "{{\"name\":\"read\",\"arguments\":{{\"path\":\"{1}\"}}}}\n</tool_call>",
              "<think>\n{0}\n</think>\n\n{1}"},
        Agent{"recurrent", "qwen35", "Qwen3.5-4B", qwen_controls,
              "{0}\n</think>\n\n<tool_call>\n<function=read>\n<parameter=path>\n{1}\n"
              "</parameter>\n</function>\n</tool_call>",
              "{0}\n</think>\n\n{1}"},
        Agent{"recurrent_with_rewritten_calls", "qwen35", "Qwen-Qwen3-0.6B", qwen_controls,
              "<think>\n{0}\n</think>\n\n<tool_call>\n"
              "{{\"name\":\"read\",\"arguments\":{{\"path\":\"{1}\"}}}}\n</tool_call>",
              "<think>\n{0}\n</think>\n\n{1}"},
        Agent{"recurrent_latent_and_sparse", "glm5-next", "Qwen-Qwen3-0.6B", qwen_controls,
              "<think>\n{0}\n</think>\n\n<tool_call>\n"
              "{{\"name\":\"read\",\"arguments\":{{\"path\":\"{1}\"}}}}\n</tool_call>",
              "<think>\n{0}\n</think>\n\n{1}"},
        Agent{"windowed_harmony",
              "gpt-oss",
              "openai-gpt-oss-120b",
              {"<|return|>", "<|call|>", "<|start|>", "<|end|>", "<|channel|>", "<|message|>",
               "<|constrain|>"},
              "<|channel|>analysis<|message|>{0}<|end|><|start|>assistant<|channel|>commentary "
              "to=functions.read <|constrain|>json<|message|>{{\"path\":\"{1}\"}}",
              "<|channel|>analysis<|message|>{0}<|end|><|start|>assistant<|channel|>final"
              "<|message|>{1}"},
        Agent{"windowed_gemma",
              "gemma4",
              "google-gemma-4-31B-it",
              {"<turn|>", "<|turn>", "<|think|>", "<|tool>", "<tool|>", "<|channel>", "<channel|>",
               "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", "<|\"|>"},
              "<|channel>thought\n{0}\n<channel|><|tool_call>call:read{{path:<|\"|>{1}<|\"|>}}"
              "<tool_call|>",
              "<|channel>thought\n{0}\n<channel|>{1}"}),
    [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace spillway::test
