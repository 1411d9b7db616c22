#include "text/template_variables.hpp"

#include <nlohmann/json.hpp>
#include <utility>

#include "text/messages.hpp"

namespace spillway {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Text;
using jinja::Value;

Value template_value(const Json& json, size_t depth = 0) {
  jinja::check_depth(depth);
  if (json.is_string()) return Text(json.get_ref<const std::string&>(), Origin::user);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (const std::optional<double> number = number_in(json)) {
    if (json.is_number_integer() && *number < 0x1p63) return json.get<int64_t>();
    return Value::long_number(*number, Text(json_text(json)));
  }
  if (json.is_null()) return nullptr;
  List items;
  Dict entries;
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    Value item = template_value(*entry, depth + 1);
    if (json.is_array()) {
      items.push_back(std::move(item));
    } else {
      entries.emplace_back(Text(entry.key(), Origin::user), std::move(item));
    }
  }
  return json.is_array() ? Value(std::move(items)) : Value(std::move(entries));
}

// Some templates build a control token from the role, which is one of four known words.
Value message_value(const Json& message) {
  Dict fields = template_value(message).dict();
  const std::string_view role = text_at(message, "role");
  set_entry(fields, Text("role"), Text(role));
  if (const Json& content = message["content"]; role == "assistant" && content.is_string()) {
    set_entry(fields, Text("content"), Text(content.get_ref<const std::string&>(), Origin::model));
  }
  return fields;
}

}  // namespace

jinja::Dict template_variables(Json given, const Vocabulary& vocabulary) {
  List turns;
  for (Json& message : given["messages"])
    turns.push_back(message_value(std::exchange(message, {})));
  given.erase("messages");
  Dict variables = template_value(given).dict();
  const auto spelled = [&](std::optional<Token> token) {
    return Text(token ? vocabulary.spellings[*token] : "");
  };
  set_entry(variables, Text("messages"), std::move(turns));
  set_entry(variables, Text("bos_token"), spelled(vocabulary.bos));
  set_entry(variables, Text("eos_token"), spelled(vocabulary.eos));
  return variables;
}

}  // namespace spillway
