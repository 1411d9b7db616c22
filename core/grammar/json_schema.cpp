#include "grammar/json_schema.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <tuple>
#include <utility>

#include "grammar/json_syntax.hpp"
#include "grammar/node.hpp"
#include "grammar/regex.hpp"
#include "grammar/schema_reader.hpp"

namespace spillway {
namespace grammar {
namespace {

// What text/dialects may take for a value of each type, Python's spellings included.
constexpr std::pair<unsigned, std::string_view> lookalikes[] = {
    {types::null, "null|None"},
    {types::boolean, "true|false|True|False"},
    {types::number, R"(-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?)"},
    {types::array, R"(\[[\s\S]*\])"},
    {types::object, R"(\{[\s\S]*\})"}};

// How an object's members are written.
struct MemberSyntax {
  Grammar before_first;
  Grammar between;
  std::function<Grammar(const std::string& name, const Schemas& schemas)> named;
  std::function<Grammar(const TextAutomaton& names, const Schemas& schemas)> additional;
};

struct ElementSyntax {
  Grammar prefix;
  TextAutomaton raw;  // the strings that can be written
};

// A schema with "properties" and no "type" lets any number pass, but nobody means that.
unsigned types_to_write(const Constraints& constraints) {
  const bool guess = constraints.allowed_types == types::any && constraints.hinted_types != 0;
  return guess ? constraints.hinted_types : constraints.allowed_types;
}

class SchemaCompiler {
 public:
  SchemaCompiler(const Json& root, const Notation& notation)
      : reader_(root, budget_), syntax_(notation, budget_) {}

  Grammar document(const Json& schema, unsigned wanted) {
    return finish(values({&schema}, wanted));
  }

  Grammar tagged_arguments(const Json& schema, const ArgumentTags& tags) {
    const TextAutomaton raw = without_any(tags.delimiters);
    const auto argument = [&](const Grammar& name, const Schemas& schemas) {
      const Grammar value =
          tags.before_string
              ? Grammar::choice(
                    {Grammar::sequence({*tags.before_string, raw_strings(schemas, raw)}),
                     Grammar::sequence({tags.before_value, values(schemas, not_string)})})
              : Grammar::sequence({tags.before_value, bare_values(schemas, raw)});
      return Grammar::sequence({tags.before_name, name, value, tags.after_value});
    };
    return arguments(schema, in_tags(argument));
  }

  Grammar element_arguments(const Json& schema, const Grammar& prefix,
                            const std::string& delimiter) {
    elements_ = {prefix, without_any({delimiter})};
    return arguments(schema, element_members());
  }

 private:
  static constexpr unsigned not_string = types::any & ~types::string;

  Grammar arguments(const Json& schema, const MemberSyntax& syntax) {
    std::vector<Grammar> options;
    for (const Constraints& constraints : reader_.alternatives({&schema})) {
      if (constraints.values) {
        refuse(
            "\"enum\" and \"const\" cannot be enforced on all of a function's arguments at once.");
      }
      if ((constraints.allowed_types & types::object) == 0) continue;
      options.push_back(members(constraints, syntax));
    }
    return finish(Grammar::choice(std::move(options)));
  }

  TextAutomaton without_any(const std::vector<std::string>& delimiters) {
    TextAutomaton raw = TextAutomaton::without("", budget_);
    for (const std::string& delimiter : delimiters) {
      raw = raw.intersection(TextAutomaton::without(delimiter, budget_), budget_);
    }
    return raw;
  }

  // For members whose names stand in tags.
  MemberSyntax in_tags(const std::function<Grammar(const Grammar& name, const Schemas&)>& write) {
    const auto named = [write](const std::string& name, const Schemas& schemas) {
      return write(Grammar::literal(name), schemas);
    };
    const auto additional = [this, write](const TextAutomaton& names, const Schemas& schemas) {
      const TextAutomaton words =
          regex_automaton(R"([^\s<>/][^\s<>]*)", Anchoring::whole_text, budget_);
      return write(names.intersection(words, budget_).spelled(one_of), schemas);
    };
    return {{}, {}, named, additional};
  }

  // No grammar can make a name that the model invents the same in both tags.
  Grammar element(const Grammar& name, const Grammar& content) const {
    const Grammar end = Grammar::literal(">");
    return Grammar::sequence({elements_->prefix, Grammar::literal("<"), name, end, content,
                              elements_->prefix, Grammar::literal("</"), name, end});
  }

  MemberSyntax element_members() {
    return in_tags([this](const Grammar& name, const Schemas& schemas) {
      return element(name, rule_for(schemas));
    });
  }

  Grammar constant(const Json& value) {
    if (!elements_ || !(value.is_string() || value.is_structured())) return syntax_.constant(value);
    if (value.is_string()) return raw_constant(value, elements_->raw);
    std::vector<Grammar> parts;
    for (auto entry = value.begin(); entry != value.end(); ++entry) {
      budget_.spend(100);
      parts.push_back(
          element(Grammar::literal(value.is_array() ? "item" : entry.key()), constant(*entry)));
    }
    return Grammar::sequence(std::move(parts));
  }

  Grammar raw_constant(const Json& value, const TextAutomaton& raw) {
    const auto& text = value.get_ref<const std::string&>();
    budget_.spend(50 + text.size());
    return raw.matches(text) ? Grammar::literal(text) : Grammar::choice({});
  }

  // Where nothing but its text says of which type a value is.
  Grammar bare_values(const Schemas& schemas, const TextAutomaton& raw) {
    return Grammar::choice(
        {raw_strings(schemas, without_lookalikes(schemas, raw)), values(schemas, not_string)});
  }

  // Rules get their bodies here, so that recursion in a schema is none in this code.
  Grammar finish(Grammar root) {
    while (!undefined_.empty()) {
      const auto [schemas, body] = std::move(undefined_.back());
      undefined_.pop_back();
      *body = elements_ ? bare_values(schemas, elements_->raw) : values(schemas, types::any);
    }
    reader_.check_one_ofs();
    return rules_.finish(std::move(root));
  }

  Grammar rule_for(const Schemas& schemas) {
    const auto [entry, added] = rules_by_schemas_.try_emplace(schemas);
    if (added) {
      const RuleSet::Rule rule = rules_.declare();
      entry->second = rule.reference;
      undefined_.emplace_back(schemas, rule.body);
    }
    return entry->second;
  }

  std::vector<const Json*> listed_values(const Constraints& constraints, unsigned wanted) {
    std::vector<const Json*> values = *constraints.values;
    std::erase_if(values, [&](const Json* value) {
      return (type_bit(*value) & wanted) == 0 || !reader_.fits(constraints, *value);
    });
    return values;
  }

  Grammar values(const Schemas& schemas, unsigned wanted) {
    std::vector<Grammar> options;
    for (const Constraints& constraints : reader_.alternatives(schemas)) {
      budget_.spend(100);
      if (constraints.values) {
        for (const Json* value : listed_values(constraints, wanted)) {
          options.push_back(constant(*value));
        }
        continue;
      }
      const auto has = [&](unsigned type) {
        return (types_to_write(constraints) & wanted & type) != 0;
      };
      if (has(types::null)) options.push_back(Grammar::literal("null"));
      if (has(types::boolean)) {
        options.insert(options.end(), {Grammar::literal("true"), Grammar::literal("false")});
      }
      if (has(types::number)) options.push_back(number(constraints.numbers, !has(types::fraction)));
      if (has(types::string)) options.push_back(string(constraints));
      if (has(types::array)) options.push_back(array(constraints));
      if (has(types::object)) options.push_back(object(constraints));
    }
    return Grammar::choice(std::move(options));
  }

  Grammar number(const NumberRange& range, bool only_integers) {
    const auto [entry, added] = numbers_.try_emplace({range, only_integers});
    if (added) entry->second = number_grammar(range, only_integers, budget_);
    return entry->second;
  }

  Grammar string(const Constraints& constraints) {
    const auto [entry, added] =
        strings_.try_emplace({constraints.length, constraints.patterns, constraints.formats});
    if (added) {
      entry->second =
          constraints.patterns.empty() && constraints.formats.empty()
              ? syntax_.string_of_length(constraints.length.least, constraints.length.most)
              : syntax_.string(reader_.strings(constraints));
    }
    return entry->second;
  }

  // Less the texts that would be read back as one of the schemas' other types.
  TextAutomaton without_lookalikes(const Schemas& schemas, TextAutomaton raw) {
    unsigned written = 0;
    for (const Constraints& constraints : reader_.alternatives(schemas)) {
      if (!constraints.values) written |= types_to_write(constraints);
      for (const Json* value : constraints.values.value_or(Schemas())) written |= type_bit(*value);
    }
    for (const auto& [type, pattern] : lookalikes) {
      if ((written & types::string) == 0 || (written & type) == 0) continue;
      // An empty element is a list or an object before it is a string.
      const bool blank = elements_ && (type == types::array || type == types::object);
      const TextAutomaton alike =
          regex_automaton(fmt::format(R"(\s*({}){}\s*)", pattern, blank ? "?" : ""),
                          Anchoring::whole_text, budget_);
      raw = raw.intersection(alike.complement(budget_), budget_);
    }
    return raw;
  }

  // Those of the schemas' strings that are among `raw`, with neither quotes nor escapes.
  Grammar raw_strings(const Schemas& schemas, const TextAutomaton& raw) {
    std::vector<Grammar> options;
    for (const Constraints& constraints : reader_.alternatives(schemas)) {
      if (constraints.values) {
        for (const Json* value : listed_values(constraints, types::string)) {
          options.push_back(raw_constant(*value, raw));
        }
      } else if ((types_to_write(constraints) & types::string) != 0) {
        options.push_back(reader_.strings(constraints).intersection(raw, budget_).spelled(one_of));
      }
    }
    return Grammar::choice(std::move(options));
  }

  Grammar enclosed(std::string_view open, Grammar content, std::string_view close) const {
    return Grammar::sequence(
        {Grammar::literal(open), std::move(content), syntax_.padding(), Grammar::literal(close)});
  }

  Grammar array(const Constraints& constraints) {
    const CountRange& count = constraints.item_count;
    const auto item = [&](size_t index) {
      budget_.spend(100);
      const Grammar value = rule_for(constraints.of_item(index));
      if (elements_) return element(Grammar::literal("item"), value);
      return Grammar::sequence({index == 0 ? syntax_.padding() : syntax_.comma(), value});
    };
    // After these, all items are written alike.
    const size_t leading = std::min(std::max<size_t>(constraints.prefix_items, 1), count.most);
    GraphBuilder graph;
    uint32_t vertex = GraphBuilder::start;
    for (size_t index = 0; index < leading; ++index) {
      if (index >= count.least) graph.add_arc(vertex, GraphBuilder::end, GraphBuilder::empty_text);
      const uint32_t next = graph.add_vertex();
      graph.add_arc(std::exchange(vertex, next), next, graph.add_label(item(index)));
    }
    const size_t most = count.most == Grammar::unbounded ? count.most : count.most - leading;
    const Grammar rest =
        Grammar::repeat(item(leading), std::max(count.least, leading) - leading, most);
    graph.add_arc(vertex, GraphBuilder::end, graph.add_label(rest));
    return elements_ ? graph.finish() : enclosed("[", graph.finish(), "]");
  }

  Grammar object(const Constraints& constraints) {
    if (elements_) return members(constraints, element_members());
    const auto entry = [this](const auto& key, const Schemas& schemas) {
      return Grammar::sequence({syntax_.key(key), syntax_.colon(), rule_for(schemas)});
    };
    return enclosed("{", members(constraints, {syntax_.padding(), syntax_.comma(), entry, entry}),
                    "}");
  }

  // Where a schema lists properties and is silent on others, the model does not invent any.
  std::optional<Grammar> additional_member(const Constraints& constraints,
                                           const MemberSyntax& syntax) {
    const Schemas& schemas = constraints.additional_properties;
    if (schemas.empty() ? constraints.lists_properties : reader_.alternatives(schemas).empty()) {
      return std::nullopt;
    }
    const auto automaton_of = [this](const auto& names) {
      std::vector<Grammar> options;
      options.reserve(names.size());
      for (const std::string& name : names) options.push_back(Grammar::literal(name));
      return TextAutomaton::of(Grammar::choice(std::move(options)), budget_);
    };
    const TextAutomaton unnamed = automaton_of(constraints.named_properties).complement(budget_);
    std::vector<Grammar> options;
    for (const Constraints& names : reader_.alternatives(constraints.property_names)) {
      if ((names.allowed_types & types::string) == 0) continue;
      std::vector<std::string> listed;
      for (const Json* name : names.values ? listed_values(names, types::string) : Schemas()) {
        listed.push_back(name->get<std::string>());
      }
      const TextAutomaton allowed = names.values ? automaton_of(listed) : reader_.strings(names);
      options.push_back(syntax.additional(allowed.intersection(unnamed, budget_), schemas));
    }
    return Grammar::choice(std::move(options));
  }

  // The named properties in their order, then any others.
  Grammar members(const Constraints& constraints, const MemberSyntax& syntax) {
    const CountRange& allowed = constraints.property_count;
    const std::optional<Grammar> additional = additional_member(constraints, syntax);
    if (additional && allowed.least > constraints.required.size() + 1) {
      refuse(
          "the schema's keyword \"minProperties\" cannot be enforced where it takes more than "
          "one additional property, because a key might be repeated.");
    }
    GraphBuilder graph;
    const uint32_t before_first = graph.add_label(syntax.before_first);
    const uint32_t between = graph.add_label(syntax.between);
    const size_t last_counted =
        allowed.most == Grammar::unbounded ? std::max<size_t>(allowed.least, 1) : allowed.most;

    using Vertices = std::map<size_t, uint32_t>;  // by the count of members so far
    const auto vertex_at = [&](Vertices& vertices, size_t count) {
      budget_.spend(50);
      const auto [entry, added] = vertices.try_emplace(std::min(count, last_counted));
      if (added) entry->second = graph.add_vertex();
      return entry->second;
    };
    const auto add_member = [&](size_t count, uint32_t from, uint32_t member, Vertices& after) {
      if (count >= allowed.most) return;
      const uint32_t separated = graph.add_vertex();
      graph.add_arc(from, separated, count == 0 ? before_first : between);
      graph.add_arc(separated, vertex_at(after, count + 1), member);
    };

    Vertices current = {{0, GraphBuilder::start}};
    for (const std::string& name : constraints.named_properties) {
      budget_.spend(constraints.named_properties.size() / 8);
      const bool nameable = reader_.admits(constraints.property_names, Json(name));
      const uint32_t member = graph.add_label(
          nameable ? syntax.named(name, constraints.of_property(name)) : Grammar::choice({}));
      Vertices next;
      for (const auto& [count, vertex] : current) {
        add_member(count, vertex, member, next);
        if (constraints.required.contains(name)) continue;
        graph.add_arc(vertex, vertex_at(next, count), GraphBuilder::empty_text);
      }
      current = std::move(next);
    }
    const uint32_t other = graph.add_label(additional.value_or(Grammar()));
    // The loop also meets the greater counts that it adds.
    for (const auto& [count, vertex] : current) {
      if (additional) add_member(count, vertex, other, current);
      if (count >= allowed.least)
        graph.add_arc(vertex, GraphBuilder::end, GraphBuilder::empty_text);
    }
    return graph.finish();
  }

  Budget budget_{"the schema takes too long to compile"};
  SchemaReader reader_;
  JsonSyntax syntax_;
  std::optional<ElementSyntax> elements_;  // in place of JSON
  RuleSet rules_;
  std::map<Schemas, Grammar> rules_by_schemas_;
  std::vector<std::pair<Schemas, Grammar*>> undefined_;
  std::map<std::pair<NumberRange, bool>, Grammar> numbers_;
  std::map<std::tuple<CountRange, std::set<std::string>, std::set<std::string>>, Grammar> strings_;
};

}  // namespace
}  // namespace grammar

Grammar schema_grammar(const Json& schema, const Notation& notation) {
  return schema_grammar(schema, schema, notation);
}

Grammar schema_grammar(const Json& schema, const Json& root, const Notation& notation) {
  return grammar::SchemaCompiler(root, notation).document(schema, grammar::types::any);
}

void require_keywords(const Json& schema) {
  constexpr auto assertions = std::to_array<std::string_view>({"type",
                                                               "enum",
                                                               "const",
                                                               "$ref",
                                                               "allOf",
                                                               "anyOf",
                                                               "oneOf",
                                                               "not",
                                                               "properties",
                                                               "required",
                                                               "additionalProperties",
                                                               "propertyNames",
                                                               "items",
                                                               "prefixItems",
                                                               "pattern",
                                                               "format",
                                                               "minimum",
                                                               "maximum",
                                                               "exclusiveMinimum",
                                                               "exclusiveMaximum",
                                                               "multipleOf",
                                                               "minLength",
                                                               "maxLength",
                                                               "minItems",
                                                               "maxItems",
                                                               "minProperties",
                                                               "maxProperties"});
  constexpr auto annotations =
      std::to_array<std::string_view>({"title", "description", "default", "examples", "definitions",
                                       "deprecated", "readOnly", "writeOnly"});
  const auto has = [&](std::string_view keyword) { return schema.contains(keyword); };
  if (!schema.is_object() || std::ranges::any_of(assertions, has)) return;
  for (auto entry = schema.begin(); entry != schema.end(); ++entry) {
    if (entry.key().starts_with('$') || std::ranges::count(annotations, entry.key()) > 0) continue;
    refuse(
        R"(the schema would allow any value, since {:.60} is no keyword that says what a value is. Give the schema alone, such as {{"type": "object", "properties": ...}}.)",
        json_text(entry.key()));
  }
}

Grammar arguments_grammar(const Json& schema, const Notation& notation) {
  return grammar::SchemaCompiler(schema, notation).document(schema, grammar::types::object);
}

Grammar tagged_arguments_grammar(const Json& schema, const ArgumentTags& tags) {
  return grammar::SchemaCompiler(schema, {}).tagged_arguments(schema, tags);
}

Grammar element_arguments_grammar(const Json& schema, const Grammar& prefix,
                                  const std::string& delimiter) {
  return grammar::SchemaCompiler(schema, {}).element_arguments(schema, prefix, delimiter);
}

}  // namespace spillway
