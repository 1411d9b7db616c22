#include "grammar/schema_reader.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "grammar/regex.hpp"

namespace spillway::grammar {
namespace {

constexpr size_t most_indirections = 64;
// How far into the values of a oneOf's branches to look for what tells them apart.
constexpr size_t most_discriminator_depth = 4;

std::string percent_decoded(std::string_view text) {
  std::string bytes;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view digits = text.substr(at + 1, 2);
    uint8_t byte = 0;
    const bool escaped =
        text[at] == '%' && digits.size() == 2 &&
        std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end();
    bytes += escaped ? static_cast<char>(byte) : text[at];
    if (escaped) at += 2;
  }
  return bytes;
}

const Json& branches_of(const Json& schema, std::string_view keyword) {
  const Json& branches = member(schema, keyword);
  if (!branches.is_null() && !branches.is_array()) {
    refuse("the schema's \"{}\" must be a list of schemas.", keyword);
  }
  return branches;
}

// As a JSON pointer, but for its escapes.
std::optional<std::string> place_of(const Json* part, const Json& whole) {
  if (part == &whole) return "";
  if (!whole.is_structured()) return std::nullopt;
  for (const auto& member : whole.items()) {
    if (const auto rest = place_of(part, member.value())) return "/" + member.key() + *rest;
  }
  return std::nullopt;
}

}  // namespace

Constraints SchemaReader::read(const Schemas& conjunction) {
  try {
    return {conjunction, budget_};
  } catch (const Failure& failure) {
    const std::string place =
        conjunction.empty() ? "" : place_of(conjunction.back(), root_).value_or("");
    if (place.empty()) throw;
    throw Failure(failure.status(), fmt::format("{} See #{:.200}.", failure.what(), place));
  }
}

const std::vector<Constraints>& SchemaReader::alternatives(const Schemas& schemas) {
  budget_.spend(4 + schemas.size());
  if (const auto known = alternatives_.find(schemas); known != alternatives_.end()) {
    return known->second;
  }
  Conjunctions conjunctions(1);
  for (const Json* schema : schemas) conjunctions = product(conjunctions, expand(*schema, 0));
  std::vector<Constraints> result;
  for (const Schemas& conjunction : conjunctions) {
    Constraints constraints = read(conjunction);
    if (constraints.allowed_types != 0) result.push_back(std::move(constraints));
  }
  return alternatives_[schemas] = std::move(result);
}

SchemaReader::Conjunctions SchemaReader::expand(const Json& schema, size_t depth) {
  if (schema.is_boolean()) return Conjunctions(schema == true ? 1 : 0);
  if (!schema.is_object()) {
    refuse("a schema must be an object, true or false, not {:.60}.", json_text(schema));
  }
  if (depth > most_indirections) {
    refuse(
        "the schema's \"$ref\", \"allOf\", \"anyOf\" and \"oneOf\" go round in a circle, or nest "
        "more than {} levels deep.",
        most_indirections);
  }
  budget_.spend(20 + schema.size());
  Conjunctions result = {Schemas{&schema}};
  if (const Json& reference = member(schema, "$ref"); !reference.is_null()) {
    result = product(result, expand(resolve(reference), depth + 1));
  }
  for (const Json& part : branches_of(schema, "allOf")) {
    result = product(result, expand(part, depth + 1));
  }
  for (const std::string_view keyword : {"anyOf", "oneOf"}) {
    const Json& branches = branches_of(schema, keyword);
    if (branches.is_null()) continue;
    Conjunctions options;
    for (const Json& branch : branches) {
      std::ranges::move(expand(branch, depth + 1), std::back_inserter(options));
    }
    result = product(result, options);
    if (keyword == "oneOf" && met_one_ofs_.insert(&schema).second) {
      unchecked_one_ofs_.push_back(&schema);
    }
  }
  return result;
}

SchemaReader::Conjunctions SchemaReader::product(const Conjunctions& left,
                                                 const Conjunctions& right) {
  Conjunctions result;
  for (const Schemas& first : left) {
    for (const Schemas& second : right) {
      budget_.spend(20 + 2 * (first.size() + second.size()) + first.size() * second.size() / 16);
      Schemas& both = result.emplace_back(first);
      for (const Json* schema : second) {
        if (std::ranges::find(first, schema) == first.end()) both.push_back(schema);
      }
    }
  }
  return result;
}

const Json& SchemaReader::resolve(const Json& reference) {
  const std::string text = reference.is_string() ? reference.get<std::string>() : "";
  if (text != "#" && !text.starts_with("#/")) {
    refuse(
        "the schema's \"$ref\" must point into the schema, as \"#/$defs/name\" does, not {:.80}.",
        json_text(reference));
  }
  // Looking up a key is linear.
  budget_.spend(text.size() +
                (member(root_, "$defs").size() + member(root_, "definitions").size()) / 8);
  try {
    return root_.at(Json::json_pointer(percent_decoded(text.substr(1))));
  } catch (const Json::exception&) {
    refuse("the schema's \"$ref\" points to nothing: {:.80}.", json_text(reference));
  }
}

const TextAutomaton& SchemaReader::automaton_of(const std::string& pattern) {
  auto found = automata_.find(pattern);
  if (found == automata_.end()) {
    found =
        automata_.emplace(pattern, regex_automaton(pattern, Anchoring::anywhere, budget_)).first;
  }
  return found->second;
}

TextAutomaton SchemaReader::strings(const Constraints& constraints) {
  TextAutomaton result = automaton_of("");
  for (const auto* patterns : {&constraints.patterns, &constraints.formats}) {
    for (const std::string& pattern : *patterns) {
      result = result.intersection(automaton_of(pattern), budget_);
    }
  }
  if (constraints.length == CountRange()) return result;
  return result.with_length(constraints.length.least, constraints.length.most, budget_);
}

bool SchemaReader::admits(const Schemas& schemas, const Json& value) {
  return std::ranges::any_of(alternatives(schemas),
                             [&](const Constraints& each) { return admits(each, value); });
}

bool SchemaReader::admits(const Constraints& constraints, const Json& value) {
  if (constraints.values) {
    budget_.spend(constraints.values->size() * count_values(value));
    const auto is_it = [&](const Json* listed) { return same_value(*listed, value); };
    if (std::ranges::none_of(*constraints.values, is_it)) return false;
  }
  return fits(constraints, value);
}

bool SchemaReader::fits(const Constraints& constraints, const Json& value) {
  budget_.spend(2);
  if ((constraints.allowed_types & type_bit(value)) == 0) return false;
  if (const auto number = exact_number(value)) return constraints.numbers.contains(*number);
  if (value.is_string()) return fits_string(constraints, value.get_ref<const std::string&>());
  if (value.is_object()) return fits_object(constraints, value);
  if (!value.is_array()) return true;
  for (size_t index = 0; index < value.size(); ++index) {
    if (!admits(constraints.of_item(index), value[index])) return false;
  }
  return constraints.item_count.contains(value.size());
}

bool SchemaReader::fits_string(const Constraints& constraints, const std::string& text) {
  const auto matches = [&](const std::string& pattern) {
    budget_.spend(text.size());
    return automaton_of(pattern).matches(text);
  };
  budget_.spend(text.size() / 16);
  const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
  return constraints.length.contains(std::ranges::count_if(text, starts_character)) &&
         std::ranges::all_of(constraints.patterns, matches) &&
         std::ranges::all_of(constraints.formats, matches);
}

bool SchemaReader::fits_object(const Constraints& constraints, const Json& object) {
  size_t required = 0;
  for (auto entry = object.begin(); entry != object.end(); ++entry) {
    budget_.spend(constraints.named_properties.size() / 8);
    required += constraints.required.count(entry.key());
    if (!admits(constraints.of_property(entry.key()), *entry) ||
        !admits(constraints.property_names, Json(entry.key()))) {
      return false;
    }
  }
  return required == constraints.required.size() &&
         constraints.property_count.contains(object.size());
}

void SchemaReader::check_one_ofs() {
  while (!unchecked_one_ofs_.empty()) {
    const Json& schema = *unchecked_one_ofs_.back();
    unchecked_one_ofs_.pop_back();
    std::vector<Constraints> earlier;
    for (const Json& branch : member(schema, "oneOf")) {
      const size_t of_other_branches = earlier.size();
      for (Schemas& conjunction : product({Schemas{&schema}}, expand(branch, 0))) {
        Constraints constraints(std::move(conjunction), budget_);
        for (size_t other = 0; other < of_other_branches; ++other) {
          if (exclude(constraints, earlier[other], 0)) continue;
          refuse(
              "the schema's keyword \"oneOf\" cannot be enforced where a value may match two of "
              "its branches. Use \"anyOf\", or give each branch a required constant.");
        }
        earlier.push_back(std::move(constraints));
      }
    }
  }
}

bool SchemaReader::exclude(const Schemas& one, const Schemas& other, size_t depth) {
  if (depth > most_discriminator_depth) return false;
  for (const Constraints& first : alternatives(one)) {
    for (const Constraints& second : alternatives(other)) {
      if (!exclude(first, second, depth)) return false;
    }
  }
  return true;
}

bool SchemaReader::exclude(const Constraints& one, const Constraints& other, size_t depth) {
  budget_.spend(4);
  if (one.values || other.values) {
    return std::ranges::none_of(one.values ? *one.values : *other.values, [&](const Json* value) {
      return one.values ? fits(one, *value) && admits(other, *value)
                        : fits(other, *value) && fits(one, *value);
    });
  }
  const auto share = [&](unsigned type) {
    return (one.allowed_types & other.allowed_types & type) != 0;
  };
  const auto exclude_arrays = [&] {
    return one.item_count.misses(other.item_count) ||
           (std::max(one.item_count.least, other.item_count.least) > 0 &&
            exclude(one.of_item(0), other.of_item(0), depth + 1));
  };
  return !share(types::null | types::boolean) &&
         (!share(types::number) || one.numbers.lies_below(other.numbers) ||
          other.numbers.lies_below(one.numbers)) &&
         (!share(types::string) || exclude_strings(one, other)) &&
         (!share(types::array) || exclude_arrays()) &&
         (!share(types::object) || exclude_objects(one, other, depth));
}

// Formats do not count, since most validators do not check them.
bool SchemaReader::exclude_strings(const Constraints& one, const Constraints& other) {
  if (one.length.misses(other.length)) return true;
  Constraints both({}, budget_);
  both.patterns = one.patterns;
  both.patterns.insert(other.patterns.begin(), other.patterns.end());
  return strings(both).matches_nothing();
}

bool SchemaReader::exclude_objects(const Constraints& one, const Constraints& other, size_t depth) {
  const auto tells_apart = [&](const std::string& name) {
    budget_.spend((one.named_properties.size() + other.named_properties.size()) / 8);
    return exclude(one.of_property(name), other.of_property(name), depth + 1);
  };
  return std::ranges::any_of(one.required, tells_apart) ||
         std::ranges::any_of(other.required, tells_apart);
}

}  // namespace spillway::grammar
