#include "openai/constraints.hpp"

#include <nlohmann/json.hpp>

#include "openai/api_error.hpp"

namespace spillway {
namespace {

using Kind = AnswerForm::Kind;

std::optional<AnswerForm> response_format(Fields& fields) {
  const Json& format = fields.object("response_format");
  const Json& type = member(format, "type");
  if (format.is_null() || type == "text") return std::nullopt;
  // llama.cpp takes a schema beside the type.
  const Json& described = member(format, "json_schema");
  const Json& schema = member(described.is_null() ? format : described, "schema");
  if (type != "json_object" && type != "json_schema") {
    fields.reject("response_format", "of the type text, json_object or json_schema");
  }
  if (!schema.is_null()) return AnswerForm{Kind::json_schema, json_text(schema)};
  if (type == "json_schema") {
    fields.reject("response_format", R"(an object with "json_schema": {"schema": ...})");
  }
  return AnswerForm{Kind::json_object};
}

struct GivenForm {
  std::optional<AnswerForm> form;
  const char* parameter = "tools";
};

GivenForm read_answer_form(Fields& fields) {
  GivenForm given;
  const auto take = [&](const char* parameter, AnswerForm form) {
    if (given.form) {
      throw ApiError(400, fmt::format("give {} or {}, not both.", given.parameter, parameter),
                     "invalid_value", parameter);
    }
    given = {std::move(form), parameter};
  };
  if (auto form = response_format(fields)) take("response_format", std::move(*form));
  if (const Json& schema = fields.any("json_schema"); !schema.is_null()) {
    take("json_schema", {Kind::json_schema, json_text(schema)});
  }
  for (const auto& [name, kind] : {std::pair("regex", Kind::regex), {"grammar", Kind::gbnf}}) {
    const std::string source = fields.text(name).value_or("");
    if (!source.empty()) take(name, {kind, source});
  }
  return given;
}

ToolChoice read_tool_choice(Fields& fields, const ReplyFormat& format) {
  const Json& given = fields.any("tool_choice");
  ToolChoice choice{.parallel = fields.flag("parallel_tool_calls").value_or(true)};
  const auto allow = [&](const Json& tool) {
    const Json& name = member(member(tool, "function"), "name");
    if (!name.is_string() || !format.offers(name.get<std::string>())) {
      fields.reject("tool_choice", "a choice among the functions in tools");
    }
    choice.names.insert(name.get<std::string>());
  };
  const Json& allowed = member(given, "allowed_tools");
  const Json& mode = allowed.is_null() ? given : member(allowed, "mode");
  if (member(given, "type") == "function") {
    allow(given);
    choice.required = true;
    choice.parallel = false;
  } else if (mode.is_null() || mode == "auto" || mode == "required" || given == "none") {
    for (const Json& tool : member(allowed, "tools")) allow(tool);
    if (!allowed.is_null() && choice.names.empty()) {
      fields.reject("tool_choice", "a choice of at least one function");
    }
    choice.required = mode == "required";
  } else {
    fields.reject("tool_choice", R"("none", "auto", "required", a function or allowed_tools)");
  }
  if (choice.required && !format.tools) fields.reject("tool_choice", "left out without tools");
  return choice;
}

}  // namespace

std::shared_ptr<const Constraint> read_constraint(Fields& fields,
                                                  const ConstraintCompiler& compiler) {
  const GivenForm given = read_answer_form(fields);
  if (!given.form) return nullptr;
  return blaming(given.parameter, [&] { return compiler.compile(*given.form); });
}

std::shared_ptr<const Constraint> read_constraint(Fields& fields,
                                                  const ConstraintCompiler& compiler,
                                                  const ChatPrompt& prompt) {
  const GivenForm given = read_answer_form(fields);
  const ReplyRules rules{given.form, read_tool_choice(fields, prompt.reply)};
  try {
    return compiler.compile(rules, prompt);
  } catch (const BadTool& failure) {
    throw ApiError::from(failure, "tools");
  } catch (const Failure& failure) {
    throw ApiError::from(failure, given.parameter);
  }
}

}  // namespace spillway
