// An input is an API's path, a line feed and a request's body. A form feed and the model's reply
// may follow, of which the answer is then written.
#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "engine/engine.hpp"
#include "harness.hpp"
#include "model/synth.hpp"
#include "server/apis.hpp"
#include "text/require_utf8.hpp"

namespace spillway::fuzz {
namespace {

constexpr const char* tool_template = R"(
{%- if tools %}{{ tools | tojson }} Call with <tool_call>{"name": N, "arguments": A}</tool_call>{% endif %}
{%- for message in messages %}<|{{ message.role }}|>{{ message.content }}
  {%- for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
{%- endfor %}
{%- if add_generation_prompt %}<|assistant|>{% if enable_thinking is false %}<think></think>{% endif %}{% endif %})";

Engine tiny_engine() {
  set_log_level(SPW_LOG_WARNING + 1);
  const auto path =
      std::filesystem::temp_directory_path() / fmt::format("spillway-fuzz-{}.gguf", getpid());
  synthesize({.shape = "tiny-llama", .layers = 1}, path);
  const struct Removal {
    std::filesystem::path path;
    ~Removal() { unlink(path.c_str()); }
  } removal{path};
  return Engine(
      read_pipeline({}, {{"model", path, "-m"}, {"kernels.device.plugin", "kernels-cpu"}}));
}

void write_answer(const Exchange& exchange, std::string_view reply) {
  AnswerWriter& answer = *exchange.answer;
  if (exchange.query.stream) answer.opening();
  for (size_t choice = 0; choice < exchange.query.choices.size(); ++choice) {
    // In pieces, which end at each vertical tab.
    std::string_view rest = reply;
    do {
      const std::string piece(take_field(rest, '\v'));
      Output output{.text = piece, .marked_text = piece};
      if (rest.empty()) output.ending = Ending{.prompt_tokens = 1};
      answer.add(choice, output);
    } while (!rest.empty());
  }
  require(answer.complete());
  if (!exchange.query.stream) json_text(answer.response());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static Engine engine = tiny_engine();
  static const Generator generator(engine);
  static const QueryDefaults defaults{.chat_template = tool_template};
  static const QueryReader reader(engine, generator, defaults);
  std::string_view rest = as_text(data, size);
  const std::optional<Api> api = api_at(take_field(rest, '\n'));
  if (!api) return 0;
  ResponseStore store(MiB);
  Exchange exchange;
  allow_refusal([&] {
    Json body = parse_json(take_field(rest, '\f'), "the body");
    require_utf8(rest, "the reply");
    if (body.is_object())
      exchange = read_exchange(*api, std::move(body), {engine, reader, defaults}, store, 0, "");
  });
  if (exchange.answer) write_answer(exchange, rest);
  return 0;
}

}  // namespace spillway::fuzz
