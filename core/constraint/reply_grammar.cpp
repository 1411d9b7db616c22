#include "constraint/reply_grammar.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "constraint/call_syntax.hpp"
#include "constraint/shorthand.hpp"
#include "grammar/json_schema.hpp"

namespace spillway {
namespace {

using Start = ReplyFormat::Start;

using namespace shorthand;

Grammar nothing() { return choice({}); }
Grammar line_breaks() { return Grammar::repeat(text("\n"), 0, 2); }
Grammar text_without(std::string_view delimiter) {
  return delimiter.empty() ? Grammar::any_text() : Grammar::text_without(delimiter);
}
// first (separator first)*
Grammar separated(const Grammar& first, const Grammar& separator) {
  return sequence({first, Grammar::repeat(sequence({separator, first}))});
}

bool is_strict(const Json& tool) { return member(member(tool, "function"), "strict") == true; }

Grammar call_of(const Json& tool, const CallSyntax& syntax, bool best_effort) {
  const Json& function = member(tool, "function");
  const std::string name = member(function, "name");
  const Json& given = member(function, "parameters");
  const Json no_parameters = {{"type", "object"}, {"additionalProperties", false}};
  try {
    if (is_strict(tool) || best_effort) {
      return syntax.call(name, given.empty() ? no_parameters : given);
    }
  } catch (const Failure& failure) {
    if (!is_refusal(failure)) throw;
    if (is_strict(tool)) {
      throw BadTool(fmt::format("in the strict function {}, {}", json_text(name), failure.what()));
    }
  }
  return syntax.call(name, Json{{"type", "object"}, {"additionalProperties", true}});
}

Grammar calls_grammar(const ToolChoice& rules, const ChatPrompt& prompt, const Markers& marker,
                      bool best_effort) {
  if (!prompt.reply.tools) return nothing();
  const CallSyntax syntax = call_syntax(prompt, marker);
  std::vector<Grammar> options;
  for (const Json& tool : *prompt.reply.tools) {
    const std::string name = member(member(tool, "function"), "name");
    if (!rules.names.empty() && !rules.names.contains(name)) continue;
    options.push_back(call_of(tool, syntax, best_effort));
  }
  const Grammar call = choice(std::move(options));
  const bool several = rules.parallel && syntax.separator;
  return sequence({syntax.open, several ? separated(call, *syntax.separator) : call, syntax.close});
}

struct Parts {
  const ReplyFormat& format;
  Markers marker;
  Grammar calls;
  std::optional<Grammar> answer;  // none leaves the content free
};

// Up to where the content starts. The parser drops the line breaks after a thought.
Grammar tagged_thought(const Parts& parts) {
  const Dialect& dialect = parts.format.dialect;
  Grammar rest = sequence({text_without(parts.marker.delimiter(dialect.think_close)),
                           parts.marker(dialect.think_close), line_breaks()});
  if (parts.format.starts_thinking()) return rest;
  if (parts.format.start == Start::after_thought) return line_breaks();
  if (parts.format.continues() || !parts.marker.is_token(dialect.think_open)) return {};
  const bool may_skip = dialect.family == Dialect::Family::minimax_m3;
  return maybe(choice({sequence({line_breaks(), parts.marker(dialect.think_open), rest}),
                       may_skip ? parts.marker(dialect.think_close) : nothing()}));
}

// Content and reasoning alike, in which only a call's opening starts a constraint.
Grammar free_tagged_reply(const Parts& parts) {
  const Dialect& dialect = parts.format.dialect;
  const std::string opening = parts.marker.delimiter(dialect.call_open);
  const Grammar prose =
      text_without(opening.empty() ? parts.marker.delimiter(dialect.call_start) : opening);
  std::vector<Grammar> breaks;
  for (const std::string_view spelling : {dialect.think_open, dialect.think_close}) {
    if (parts.marker.is_token(spelling)) breaks.push_back(parts.marker(spelling));
  }
  // Without a closing marker, text after a call would be read as part of it.
  if (dialect.call_close.empty()) {
    return sequence({separated(prose, choice(breaks)), maybe(parts.calls)});
  }
  breaks.push_back(parts.calls);
  return separated(prose, choice(breaks));
}

Grammar tagged_reply(const Parts& parts) {
  const bool bare_calls = parts.format.dialect.call_open.empty();
  if (!parts.answer && !bare_calls) return free_tagged_reply(parts);
  if (parts.format.start == Start::mid_content) return Grammar::any_text();
  // A brace at the start is all that opens a bare call.
  const Grammar answer = parts.answer.value_or(
      sequence({regex_grammar(R"([ \t\r\n]*)"),
                maybe(sequence({regex_grammar(R"([^{ \t\r\n])"), Grammar::any_text()}))}));
  const Grammar calls = bare_calls ? parts.calls : sequence({maybe(text("\n")), parts.calls});
  return sequence({tagged_thought(parts), choice({answer, calls})});
}

Grammar channel_reply(const Parts& parts) {
  const Markers& marker = parts.marker;
  const auto header = [&](std::string_view channel) {
    return sequence({marker("<|channel|>"), text(channel), marker("<|message|>")});
  };
  const Grammar next = sequence({marker("<|end|>"), marker("<|start|>"), text("assistant")});
  const Grammar body = text_without(marker.delimiter("<|end|>"));
  const Grammar answer = parts.answer.value_or(body);
  if (parts.format.start == Start::after_thought || parts.format.start == Start::mid_content) {
    return choice({answer, sequence({next, parts.calls})});
  }
  // What the model says before a call is content.
  const Grammar aside =
      choice({header("analysis"), parts.answer ? nothing() : header("commentary")});
  return sequence({parts.format.starts_thinking() ? sequence({body, next}) : Grammar(),
                   Grammar::repeat(sequence({aside, body, next})),
                   choice({sequence({header("final"), answer}), parts.calls})});
}

}  // namespace

bool restricts(const ReplyRules& rules, const ReplyFormat& format) {
  if (rules.answer) return true;
  return format.tools && (rules.calls.required || !rules.calls.names.empty() ||
                          std::any_of(format.tools->begin(), format.tools->end(), is_strict));
}

Grammar answer_grammar(const AnswerForm& form, const Tokenizer& tokenizer) {
  switch (form.kind) {
    case AnswerForm::Kind::json_object:
      return schema_grammar(Json{{"type", "object"}, {"additionalProperties", true}});
    case AnswerForm::Kind::json_schema: {
      const Json schema = parse_json(form.source, "the schema");
      Grammar grammar = schema_grammar(schema, Notation{.spacing = Notation::Spacing::spaced});
      require_keywords(schema);
      return grammar;
    }
    case AnswerForm::Kind::regex:
      return regex_grammar(form.source);
    case AnswerForm::Kind::gbnf:
      break;
  }
  return gbnf_grammar(form.source, tokenizer);
}

Grammar reply_grammar(const ReplyRules& rules, const ChatPrompt& prompt, const Tokenizer& tokenizer,
                      bool best_effort) {
  const ReplyFormat& format = prompt.reply;
  if (format.start == Start::mid_content && (rules.answer || rules.calls.required)) {
    refuse("a constraint starts with the answer, so the last message cannot be the assistant's.");
  }
  const Markers marker(tokenizer);
  Parts parts{format, marker, calls_grammar(rules.calls, prompt, marker, best_effort)};
  if (rules.answer) parts.answer = answer_grammar(*rules.answer, tokenizer);
  if (rules.calls.required) parts.answer = nothing();
  const bool tags = format.dialect.layout == Dialect::Layout::tags;
  return sequence({format.starts_with_space ? maybe(text(" ")) : Grammar(),
                   tags ? tagged_reply(parts) : channel_reply(parts)});
}

}  // namespace spillway
