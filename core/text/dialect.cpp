#include "text/dialect.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"

namespace spillway {
namespace {

// -1 for a word that is no effort.
ptrdiff_t effort_rank(std::string_view effort) {
  constexpr std::string_view ranks[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};
  const auto* found = std::ranges::find(ranks, effort);
  return found == std::end(ranks) ? -1 : found - std::begin(ranks);
}

// Some models always reason, and so come closest to none with their least effort.
void settle_effort(const std::vector<std::string_view>& efforts, Json& variables) {
  if (member(variables, "enable_thinking") == false) variables["reasoning_effort"] = "none";
  if (!member(variables, "reasoning_effort").is_string()) return;
  Json& effort = variables["reasoning_effort"];
  const ptrdiff_t wanted = effort_rank(effort.get_ref<const std::string&>());
  if (wanted < 0) {
    refuse("reasoning_effort is {}, but this model takes {}.", json_text(effort),
           fmt::join(efforts, ", "));
  }
  // Of two that are as near, the greater.
  effort = std::string(*std::min_element(
      efforts.rbegin(), efforts.rend(), [wanted](std::string_view one, std::string_view other) {
        return std::abs(effort_rank(one) - wanted) < std::abs(effort_rank(other) - wanted);
      }));
}

}  // namespace

size_t Dialect::end_of_thought(std::string_view content) const {
  constexpr size_t nowhere = std::string_view::npos;
  const size_t first = content.find(think_close);
  if (first == nowhere) return nowhere;
  const auto is_quoted = [&](size_t at) {
    return at > 0 && std::string_view(" `'\"(").find(content[at - 1]) != nowhere;
  };
  if (trimmed(content).starts_with(think_open)) {
    size_t at = first;
    while (at != nowhere && is_quoted(at)) at = content.find(think_close, at + 1);
    return at != nowhere ? at : first;
  }
  const std::string_view before = content.substr(0, first);
  const bool in_code = std::ranges::count(before, '`') % 2 == 1;
  return in_code || is_quoted(first) || before.find(think_open) != nowhere ? nowhere : first;
}

bool Dialect::holds_thought(std::string_view content) const {
  return has_markup_thoughts() && (trimmed(content).starts_with(think_open) ||
                                   end_of_thought(content) != std::string_view::npos);
}

void Dialect::adapt_variables(Json& variables) const {
  if (!efforts.empty()) settle_effort(efforts, variables);
  if (adapt != nullptr) adapt(variables);
}

void copy_thinking_switch(Json& variables) {
  const Json& thinks = member(variables, "enable_thinking");
  if (thinks.is_boolean()) variables.emplace("thinking", thinks == true);
}

Dialect dialect_of(std::string_view template_source) {
  const TemplateSource source{template_source};
  if (source.mentions("<|channel|>")) return harmony_dialect();
  if (source.mentions("<|turn>")) return gemma4_dialect();
  if (source.mentions("<mm:think>")) return minimax_m3_dialect();
  if (source.mentions("<minimax:tool_call>")) return minimax_m2_dialect();
  if (source.mentions("<|tool_calls_section_begin|>")) return kimi_dialect();
  if (source.mentions("｜DSML｜")) return dsml_dialect(source);
  // The templates of the first V3 and R1 lack that variable, and garble a second turn of calls.
  if (source.mentions("<｜tool▁sep｜>") && source.mentions("is_last_user")) {
    return deepseek_dialect(source);
  }
  if (source.mentions("[THINK]")) return mistral_reasoning_dialect();
  if (source.mentions("[TOOL_CALLS]")) return mistral_dialect();
  if (source.mentions("<arg_key>")) return glm_dialect(source);
  if (source.mentions("<tool_call>")) return qwen_dialect(source);
  if (source.mentions("<|start_header_id|>")) return llama3_dialect();
  return {};
}

std::string template_for_tools(const std::string& source) {
  if (TemplateSource{source}.mentions("tools")) return source;
  const std::string preamble = dialect_of(source).tools_preamble;
  return preamble.empty() ? "" : preamble + source;
}

}  // namespace spillway
