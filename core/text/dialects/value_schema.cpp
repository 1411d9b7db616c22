#include "text/dialects/value_schema.hpp"

#include <nlohmann/json.hpp>

#include "text/dialects/call_text.hpp"
#include "text/marked_text.hpp"

namespace spillway {
namespace {

// References may form a cycle.
constexpr size_t most_schemas_visited = 256;

// "#/$defs/Unit", within the function's parameters.
const Json& referred_schema(const Json& parameters, std::string_view path) {
  const Json* schema = &parameters;
  take(path, "#/");
  while (const auto step = take_until(path, "/")) schema = &member(*schema, *step);
  return member(*schema, path);
}

const char* type_of(const Json& value) { return number_in(value) ? "number" : value.type_name(); }

}  // namespace

ValueSchema::ValueSchema(const Json& function)
    : ValueSchema(member(function, "parameters"), {&member(function, "parameters")}, {}) {}

ValueSchema::ValueSchema(const Json& root, Schemas schemas, Schemas constants)
    : root_(&root), schemas_(std::move(schemas)), constants_(std::move(constants)) {
  std::erase_if(schemas_, [](const Json* schema) { return !schema->is_object(); });
  const auto add = [this](const Json& schema) {
    if (schemas_.size() < most_schemas_visited) schemas_.push_back(&schema);
  };
  for (size_t visited = 0; visited < schemas_.size();) {
    const Json& schema = *schemas_[visited++];
    for (const char* key : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& part : member(schema, key)) add(part);
    }
    for (const Json& value : member(schema, "enum")) constants_.push_back(&value);
    if (schema.contains("const")) constants_.push_back(&member(schema, "const"));
    if (const Json& path = member(schema, "$ref"); path.is_string()) {
      add(referred_schema(root, path.get_ref<const std::string&>()));
    }
  }
}

ValueSchema ValueSchema::property(std::string_view name) const {
  Schemas found;
  for (const Json* schema : schemas_) {
    const Json& listed = member(member(*schema, "properties"), name);
    found.push_back(listed.is_null() ? &member(*schema, "additionalProperties") : &listed);
  }
  Schemas constants;
  for (const Json* value : constants_) {
    if (value->contains(std::string(name))) constants.push_back(&member(*value, name));
  }
  return {*root_, std::move(found), std::move(constants)};
}

ValueSchema ValueSchema::item(size_t index) const {
  Schemas found;
  for (const Json* schema : schemas_) {
    const Json& leading = member(*schema, "prefixItems");
    const bool listed = leading.is_array() && index < leading.size();
    found.push_back(listed ? &leading[index] : &member(*schema, "items"));
  }
  Schemas constants;
  for (const Json* value : constants_) {
    if (value->is_array() && index < value->size()) constants.push_back(&(*value)[index]);
  }
  return {*root_, std::move(found), std::move(constants)};
}

JsonTypes ValueSchema::types() const {
  JsonTypes types;
  for (const Json* schema : schemas_) {
    for (const Json& type : member(*schema, "type")) {  // a string iterates as itself
      if (type.is_string()) types.insert(type == "integer" ? "number" : type.get<std::string>());
    }
  }
  for (const Json* value : constants_) types.insert(type_of(*value));
  return types;
}

Json typed_value(const JsonTypes& types, std::string_view text) {
  Json value = literal_in(text);
  const bool fits = !value.is_string() && types.contains(type_of(value));
  if (value.is_discarded() || (types.contains("string") && !fits)) return unmarked(text);
  return value;
}

}  // namespace spillway
