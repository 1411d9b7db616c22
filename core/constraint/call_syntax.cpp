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

// These models tend to leave <tool_call> out, and are read all the same.
CallSyntax qwen_xml(const Markers& marker) {
  const auto call = [marker](const std::string& name, const Json& parameters) {
    const ArgumentTags tags{
        text("<parameter="), text(">\n"), text("\n</parameter>\n"), {"</parameter", "<parameter="}};
    return sequence({maybe(sequence({marker("<tool_call>"), text("\n")})),
                     text("<function=" + name + ">\n"), tagged_arguments_grammar(parameters, tags),
                     text("</function>\n"), marker("</tool_call>")});
  };
  return {.call = call, .separator = text("\n")};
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
  if (dialect.layout == Dialect::Layout::channels) return harmony(marker);
  if (dialect.call_open.empty()) return llama3(marker);
  if (dialect.call_open == "<|tool_call>") return gemma4(marker);
  if (dialect.call_open == "[TOOL_CALLS]") {
    return mentions("[ARGS]") ? mistral_each(marker, mentions("[CALL_ID]")) : mistral_list(marker);
  }
  if (mentions("<arg_key>")) return glm(marker, mentions("</arg_key>\n<arg_value>"));
  return mentions("<function=") ? qwen_xml(marker) : qwen_json(marker);
}

}  // namespace spillway
