#include "text/dialect.hpp"

#include "text/dialects/families.hpp"

namespace spillway {

Dialect dialect_of(std::string_view template_source) {
  const auto mentions = [&](std::string_view text) {
    return template_source.find(text) != std::string_view::npos;
  };
  if (mentions("<|channel|>")) return harmony_dialect();
  if (mentions("<|turn>")) return gemma4_dialect();
  if (mentions("<mm:think>")) {  // MiniMax M3, which may start an answer with the closing marker
    return {.think_open = "<mm:think>",
            .think_close = "</mm:think>",
            .think_padding = "",
            .thinks_anywhere = true};
  }
  if (mentions("[THINK]")) return mistral_reasoning_dialect();
  if (mentions("[TOOL_CALLS]")) return mistral_dialect();
  if (mentions("<arg_key>")) return glm_dialect();
  if (mentions("<tool_call>")) return qwen_dialect();
  if (mentions("<|start_header_id|>")) return llama3_dialect();
  return {};
}

}  // namespace spillway
