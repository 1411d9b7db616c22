#include "grammar/constraints.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "grammar/string_formats.hpp"

namespace spillway::grammar {
namespace {

constexpr unsigned schema_types = types::object | types::boolean;

// Keywords that no draft defines are annotations.
constexpr std::array unenforced_keywords = {"not",
                                            "if",
                                            "contains",
                                            "patternProperties",
                                            "uniqueItems",
                                            "$dynamicRef",
                                            "$recursiveRef",
                                            "dependencies",
                                            "dependentRequired",
                                            "dependentSchemas",
                                            "unevaluatedItems",
                                            "unevaluatedProperties"};

[[noreturn]] void refuse_value(std::string_view keyword, const Json& value) {
  refuse("the schema's \"{}\" cannot be {:.60}.", keyword, json_text(value));
}

bool is_empty_object(const Json& value) { return value.is_object() && value.empty(); }

bool constrains(std::string_view keyword, const Json& value) {
  if (value.is_null()) return false;
  if (keyword == "uniqueItems" || keyword == "not") return value != false;
  if (keyword.starts_with("unevaluated") && value == true) return false;
  return keyword == "if" || keyword == "contains" || !is_empty_object(value);
}

const Json& prefix_of(const Json& schema) {
  const Json& items = member(schema, "items");
  return items.is_array() ? items : member(schema, "prefixItems");  // a list until draft 2019-09
}

}  // namespace

std::optional<Number> exact_number(const Json& value) {
  if (value.is_number_unsigned()) return static_cast<Number>(value.get<uint64_t>());
  if (value.is_number_integer()) return static_cast<Number>(value.get<int64_t>());
  return number_in(value);
}

unsigned type_bit(const Json& value) {
  if (const auto number = exact_number(value)) {
    return *number == std::floor(*number) ? types::integer : types::fraction;
  }
  if (value.is_structured()) return value.is_array() ? types::array : types::object;
  if (value.is_string()) return types::string;
  return value.is_boolean() ? types::boolean : types::null;
}

bool same_value(const Json& one, const Json& other) {
  if (type_bit(one) != type_bit(other) || one.size() != other.size()) return false;
  if (is_verbatim(one) && is_verbatim(other)) return one == other;
  if (const auto number = exact_number(one)) return number == exact_number(other);
  if (one.is_array()) return std::equal(one.begin(), one.end(), other.begin(), same_value);
  if (!one.is_object()) return one == other;
  for (auto entry = one.begin(); entry != one.end(); ++entry) {
    const auto found = other.find(entry.key());
    if (found == other.end() || !same_value(*entry, *found)) return false;
  }
  return true;
}

Constraints::Constraints(Schemas schemas, Budget& budget) : schemas_(std::move(schemas)) {
  for (const Json* schema : schemas_) {
    budget.spend(100 + 10 * (schema->size() + member(*schema, "properties").size() +
                             member(*schema, "required").size()));
    // Zod writes "not": {} for a value that is left out.
    const Json& negated = member(*schema, "not");
    if (negated == true || is_empty_object(negated)) {
      allowed_types = 0;
      continue;
    }
    for (const std::string_view name : unenforced_keywords) {
      if (constrains(name, member(*schema, name))) {
        refuse("the schema's keyword \"{}\" cannot be enforced. Leave it out.", name);
      }
    }
    read_type(*schema);
    if (const auto only = schema->find("const"); only != schema->end()) {
      keep_values({&*only}, budget);
    }
    if (const Json& listed = keyword(*schema, "enum", 0, types::array); !listed.is_null()) {
      std::vector<const Json*> allowed;
      for (const Json& value : listed) allowed.push_back(&value);
      keep_values(std::move(allowed), budget);
    }
    read_numbers(*schema);
    read_strings(*schema);
    read_arrays(*schema);
    read_objects(*schema);
  }
  for (const Json* schema : schemas_) {
    for (const Json& name : member(*schema, "required")) {
      if (!name.is_string()) refuse_value("required", member(*schema, "required"));
      required.insert(name.get<std::string>());
      named_properties.push_back(name.get<std::string>());
    }
  }
  std::set<std::string> seen;
  std::erase_if(named_properties,
                [&](const std::string& name) { return !seen.insert(name).second; });
}

// Null if it is absent. It is `about` values of some types, and `takes` some types itself.
const Json& Constraints::keyword(const Json& schema, std::string_view name, unsigned about,
                                 unsigned takes) {
  const Json& value = member(schema, name);
  if (value.is_null()) return value;
  if ((type_bit(value) & takes) == 0) refuse_value(name, value);
  hinted_types |= about;
  return value;
}

void Constraints::narrow(CountRange& range, const Json& schema, std::string_view counted,
                         unsigned about) {
  // No text is this long, so a greater count is as good as none.
  constexpr Number beyond_any_text = 1 << 30;
  for (const bool lower : {true, false}) {
    const std::string name = fmt::format("{}{}", lower ? "min" : "max", counted);
    const Json& value = keyword(schema, name, about, types::integer);
    if (value.is_null()) continue;
    const Number count = *exact_number(value);
    if (count < 0 || (lower && count >= beyond_any_text)) refuse_value(name, value);
    if (lower) {
      range.least = std::max(range.least, static_cast<size_t>(count));
    } else if (count < beyond_any_text) {
      range.most = std::min(range.most, static_cast<size_t>(count));
    }
  }
}

void Constraints::read_type(const Json& schema) {
  static const std::map<std::string, unsigned> bits = {
      {"null", types::null},     {"boolean", types::boolean}, {"integer", types::integer},
      {"number", types::number}, {"string", types::string},   {"array", types::array},
      {"object", types::object}};
  const Json& type = keyword(schema, "type", 0, types::string | types::array);
  if (type.is_null()) return;
  unsigned named = 0;
  for (const Json& name : type) {  // a string is its own only element
    const auto found = name.is_string() ? bits.find(name.get<std::string>()) : bits.end();
    if (found == bits.end()) refuse_value("type", name);
    named |= found->second;
  }
  allowed_types &= named;
}

void Constraints::keep_values(std::vector<const Json*> allowed, Budget& budget) {
  budget.spend(allowed.size());
  if (!values) {
    values = std::move(allowed);
    return;
  }
  std::erase_if(*values, [&](const Json* value) {
    budget.spend(allowed.size() * count_values(*value));
    return std::ranges::none_of(allowed, [&](const Json* one) { return same_value(*value, *one); });
  });
}

void Constraints::read_numbers(const Json& schema) {
  for (const bool lower : {true, false}) {
    const Json& inclusive =
        keyword(schema, lower ? "minimum" : "maximum", types::number, types::number);
    const Json& exclusive = keyword(schema, lower ? "exclusiveMinimum" : "exclusiveMaximum",
                                    types::number, types::number | types::boolean);
    for (const Json* limit : {&inclusive, &exclusive}) {
      const std::optional<Number> number = exact_number(*limit);
      if (!number) continue;
      // In draft 4, `true` makes the other keyword exclusive.
      Bound bound = {*number, limit == &exclusive || exclusive == true};
      if (is_verbatim(*limit)) {  // which has been rounded, perhaps outwards
        bound.value = std::nextafter(static_cast<double>(*number), lower ? HUGE_VAL : -HUGE_VAL);
      }
      lower ? numbers.raise_low(bound) : numbers.lower_high(bound);
    }
  }
  const Json& step = keyword(schema, "multipleOf", types::number, types::number);
  if (step.is_null()) return;
  const Number divisor = *exact_number(step);
  if (divisor <= 0) refuse_value("multipleOf", step);
  const bool small = type_bit(step) == types::integer && divisor <= NumberRange::most_divisor;
  if (small) {
    numbers.divisor =
        std::lcm(std::max<uint64_t>(numbers.divisor, 1), static_cast<uint64_t>(divisor));
  }
  if (!small || numbers.divisor > NumberRange::most_divisor) {
    refuse("the schema's keyword \"multipleOf\" can be enforced only for whole numbers up to {}.",
           NumberRange::most_divisor);
  }
}

void Constraints::read_strings(const Json& schema) {
  narrow(length, schema, "Length", types::string);
  const Json& pattern = keyword(schema, "pattern", types::string, types::string);
  if (!pattern.is_null()) patterns.insert(pattern.get<std::string>());
  const Json& format = keyword(schema, "format", 0, types::string);
  if (format.is_null()) return;
  if (const auto known = format_pattern(format.get<std::string>())) {
    formats.insert(*known);
    hinted_types |= types::string;
  }
}

void Constraints::read_arrays(const Json& schema) {
  narrow(item_count, schema, "Items", types::array);
  keyword(schema, "items", types::array, schema_types | types::array);
  keyword(schema, "prefixItems", types::array, types::array);
  prefix_items = std::max(prefix_items, prefix_of(schema).size());
}

void Constraints::read_objects(const Json& schema) {
  narrow(property_count, schema, "Properties", types::object);
  keyword(schema, "required", types::object, types::array);
  const Json& listed = keyword(schema, "properties", types::object, types::object);
  lists_properties = lists_properties || !listed.is_null();
  for (auto entry = listed.begin(); entry != listed.end(); ++entry) {
    named_properties.push_back(entry.key());
  }
  const Json& others = keyword(schema, "additionalProperties", types::object, schema_types);
  if (!others.is_null()) additional_properties.push_back(&others);
  const Json& names = keyword(schema, "propertyNames", types::object, schema_types);
  if (!names.is_null()) property_names.push_back(&names);
}

Schemas Constraints::of_item(size_t index) const {
  Schemas result;
  for (const Json* schema : schemas_) {
    const Json& prefix = prefix_of(*schema);
    const Json& items = member(*schema, "items");
    const Json& rest = items.is_array() ? member(*schema, "additionalItems") : items;
    if (index < prefix.size()) {
      result.push_back(&prefix[index]);
    } else if (!rest.is_null()) {
      result.push_back(&rest);
    }
  }
  return result;
}

Schemas Constraints::of_property(const std::string& name) const {
  Schemas result;
  for (const Json* schema : schemas_) {
    const Json& listed = member(*schema, "properties");
    const Json& others = member(*schema, "additionalProperties");
    if (const auto found = listed.find(name); found != listed.end()) {
      result.push_back(&*found);
    } else if (!others.is_null()) {
      result.push_back(&others);
    }
  }
  return result;
}

}  // namespace spillway::grammar
