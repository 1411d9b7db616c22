#include "constraint/call_syntax.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "constraint/shorthand.hpp"
#include "grammar/json_schema.hpp"

namespace spillway {
namespace {

using namespace shorthand;

Grammar spaced_arguments(const Json& parameters) {
  return arguments_grammar(parameters, {.spacing = Notation::Spacing::spaced});
}

// {"name": "f", "arguments": {...} without the last brace.
Grammar described(const std::string& name, std::string_view key, const Json& parameters) {
  return sequence({text(fmt::format(R"({{"name": {}, "{}": )", json_text(name), key)),
                   spaced_arguments(parameters)});
}

Grammar mistral_id() { return regex_grammar("[a-zA-Z0-9]{9}"); }

CallSyntax qwen_json(const Markers& marker) {
  const auto call = [marker](const std::string& name, const Json& parameters) {
    return sequence({marker("<tool_call>"), text("\n"), described(name, "arguments", parameters),
                     text("}\n"), marker("</tool_call>")});
  };
  return {.call = call, .separator = text("\n")};
}

// These models tend to leave <tool_call> out, and are read all the same. MiMo has no line breaks
// around a value or between calls, and from V2.6 on none between tags.
CallSyntax qwen_xml(const Markers& marker, bool values_in_lines, bool tags_in_lines) {
  const std::string padding = values_in_lines ? "\n" : "";
  const std::string gap = tags_in_lines ? "\n" : "";
  const auto call = [marker, padding, gap](const std::string& name, const Json& parameters) {
    const ArgumentTags tags{text("<parameter="),
                            text(">" + padding),
                            text(padding + "</parameter>" + gap),
                            {"</parameter", "<parameter="}};
    return sequence({maybe(sequence({marker("<tool_call>"), text(gap)})),
                     text("<function=" + name + ">" + gap),
                     tagged_arguments_grammar(parameters, tags), text("</function>" + gap),
                     marker("</tool_call>")});
  };
  return {.call = call, .separator = text(padding)};
}

// The calls lie within one pair of the dialect's markers.
CallSyntax section(const Markers& marker, const Dialect& dialect, std::string_view padding,
                   decltype(CallSyntax::call) call, std::string_view separator) {
  return {.open = sequence({marker(dialect.call_open), text(padding)}),
          .call = std::move(call),
          .separator = text(separator),
          .close = sequence({text(padding), marker(dialect.call_close)})};
}

// Kimi and DeepSeek write JSON with spaces or without, as the clients of their histories did.
CallSyntax kimi(const Markers& marker, const Dialect& dialect) {
  const auto call = [marker](const std::string& name, const Json& parameters) {
    return sequence({marker("<|tool_call_begin|>"), text("functions." + name + ":"),
                     regex_grammar("[0-9]{1,5}"), marker("<|tool_call_argument_begin|>"),
                     arguments_grammar(parameters), marker("<|tool_call_end|>")});
  };
  return section(marker, dialect, "", call, "");
}

CallSyntax deepseek(const Markers& marker, const Dialect& dialect, bool fenced) {
  const auto call = [marker, fenced](const std::string& name, const Json& parameters) {
    return sequence({marker("<｜tool▁call▁begin｜>"), text(fenced ? "function" : name),
                     marker("<｜tool▁sep｜>"), text(fenced ? name + "\n```json\n" : ""),
                     arguments_grammar(parameters), text(fenced ? "\n```" : ""),
                     marker("<｜tool▁call▁end｜>")});
  };
  return section(marker, dialect, "", call, fenced ? "\n" : "");
}

// DSML, which says whether a value is a string, and MiniMax M2.
CallSyntax invokes(const Markers& marker, const Dialect& dialect, bool typed) {
  const std::string open = fmt::format("<{}", dialect.tag_prefix);
  const std::string close = fmt::format("</{}", dialect.tag_prefix);
  ArgumentTags tags{marker(open + "parameter name=\""),
                    text(typed ? R"(" string="false">)" : "\">"),
                    marker(close + "parameter>\n"),
                    {marker.delimiter(close + "parameter"), marker.delimiter(open + "parameter")}};
  if (typed) tags.before_string = text(R"(" string="true">)");
  const auto call = [marker, open, close, tags](const std::string& name, const Json& parameters) {
    // DeepSeek leaves a line empty where there are no arguments.
    return sequence({marker(open + "invoke name=\""), text(name + "\">\n"),
                     tagged_arguments_grammar(parameters, tags), maybe(text("\n")),
                     marker(close + "invoke>")});
  };
  return section(marker, dialect, "\n", call, "\n");
}

CallSyntax minimax_m3(const Markers& marker, const Dialect& dialect) {
  const Grammar prefix = marker(dialect.tag_prefix);
  const std::string delimiter = marker.delimiter(dialect.tag_prefix);
  const auto call = [prefix, delimiter](const std::string& name, const Json& parameters) {
    return sequence({prefix, text("<invoke name=\"" + name + "\">"),
                     element_arguments_grammar(parameters, prefix, delimiter), prefix,
                     text("</invoke>")});
  };
  return section(marker, dialect, "\n", call, "\n");
}

// Up to GLM-4.6, each part has a line of its own.
CallSyntax glm(const Markers& marker, bool in_lines) {
  const Grammar gap = text(in_lines ? "\n" : "");
  const auto call = [marker, gap](const std::string& name, const Json& parameters) {
    const ArgumentTags tags{marker("<arg_key>"),
                            sequence({marker("</arg_key>"), gap, marker("<arg_value>")}),
                            sequence({marker("</arg_value>"), gap}),
                            {marker.delimiter("</arg_value>"), marker.delimiter("<arg_key>")}};
    return sequence({marker("<tool_call>"), text(name), gap,
                     tagged_arguments_grammar(parameters, tags), marker("</tool_call>")});
  };
  return {.call = call, .separator = gap};
}

CallSyntax gemma4(const Markers& marker) {
  const auto call = [marker](const std::string& name, const Json& parameters) {
    constexpr std::string_view quote = "<|\"|>";
    const Notation notation{Notation::Spacing::compact, marker(quote), marker.delimiter(quote)};
    return sequence({marker("<|tool_call>"), text("call:" + name),
                     arguments_grammar(parameters, notation), marker("<tool_call|>")});
  };
  return {.call = call, .separator = Grammar()};
}

CallSyntax mistral_list(const Markers& marker) {
  const auto call = [](const std::string& name, const Json& parameters) {
    return sequence({described(name, "arguments", parameters),
                     maybe(sequence({text(R"(, "id": ")"), mistral_id(), text("\"")})), text("}")});
  };
  return {.open = sequence({marker("[TOOL_CALLS]"), maybe(text(" ")), text("[")}),
          .call = call,
          .separator = text(", "),
          .close = text("]")};
}

CallSyntax mistral_each(const Markers& marker, bool with_ids) {
  const Grammar id = with_ids ? maybe(sequence({marker("[CALL_ID]"), mistral_id()})) : Grammar();
  const auto call = [marker, id](const std::string& name, const Json& parameters) {
    return sequence(
        {marker("[TOOL_CALLS]"), text(name), id, marker("[ARGS]"), spaced_arguments(parameters)});
  };
  return {.call = call, .separator = Grammar()};
}

CallSyntax llama3(const Markers& marker) {
  const auto call = [](const std::string& name, const Json& parameters) {
    return sequence({described(name, "parameters", parameters), text("}")});
  };
  return {.open = maybe(marker.silent("<|python_tag|>")), .call = call, .separator = text("; ")};
}

// From after "<|start|>assistant". The recipient may come before the channel or after it. The
// model writes compact JSON and its template spaced, so the spacing is free.
CallSyntax harmony(const Markers& marker) {
  const auto call = [marker](const std::string& name, const Json& parameters) {
    const Grammar recipient = text(" to=functions." + name);
    const Grammar channel =
        sequence({marker("<|channel|>"), choice({text("commentary"), text("analysis")})});
    const Grammar type = choice(
        {sequence({maybe(text(" ")), marker("<|constrain|>"), text("json")}), text(" json")});
    return sequence({choice({sequence({channel, recipient}), sequence({recipient, channel})}),
                     maybe(type), marker("<|message|>"), arguments_grammar(parameters)});
  };
  return {.call = call};
}

}  // namespace

CallSyntax call_syntax(const ChatPrompt& prompt, const Markers& marker) {
  const Dialect& dialect = prompt.reply.dialect;
  const auto mentions = [&](std::string_view part) {
    return prompt.template_source.find(part) != std::string_view::npos;
  };
  using Family = Dialect::Family;
  switch (dialect.family) {
    case Family::deepseek_v3:
    case Family::deepseek_v3_1:
      return deepseek(marker, dialect, dialect.family == Family::deepseek_v3);
    case Family::dsml:
    case Family::minimax_m2:
      return invokes(marker, dialect, dialect.family == Family::dsml);
    case Family::gemma4:
      return gemma4(marker);
    case Family::glm:
      return glm(marker, mentions("</arg_key>\n<arg_value>"));
    case Family::harmony:
      return harmony(marker);
    case Family::kimi:
      return kimi(marker, dialect);
    case Family::minimax_m3:
      return minimax_m3(marker, dialect);
    case Family::mistral:
      return mentions("[ARGS]") ? mistral_each(marker, mentions("[CALL_ID]"))
                                : mistral_list(marker);
    case Family::qwen:
      if (!mentions("<function=")) return qwen_json(marker);
      return qwen_xml(marker, dialect.values_in_lines, !mentions("<tool_call><function="));
    case Family::llama3:
    case Family::unknown:
      break;
  }
  return llama3(marker);
}

}  // namespace spillway
