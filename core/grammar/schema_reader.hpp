#pragma once

#include <map>
#include <set>

#include "grammar/constraints.hpp"
#include "grammar/text_automaton.hpp"

namespace spillway::grammar {

// What the schemas of one document mean, with $ref, allOf, anyOf and oneOf worked out.
class SchemaReader {
 public:
  // Both must outlive it.
  SchemaReader(const Json& root, Budget& budget) : root_(root), budget_(budget) {}

  // A value satisfies the schemas if it satisfies one of these. The result stays valid.
  const std::vector<Constraints>& alternatives(const Schemas& schemas);
  // A oneOf is read as an anyOf. This refuses those met so far for which that is not the same.
  void check_one_ofs();

  bool admits(const Schemas& schemas, const Json& value);
  // By all but the constraints' list of values.
  bool fits(const Constraints& constraints, const Json& value);
  // By pattern, format and length.
  TextAutomaton strings(const Constraints& constraints);

 private:
  using Conjunctions = std::vector<Schemas>;

  Constraints read(const Schemas& conjunction);
  Conjunctions expand(const Json& schema, size_t depth);
  Conjunctions product(const Conjunctions& left, const Conjunctions& right);
  const Json& resolve(const Json& reference);
  const TextAutomaton& automaton_of(const std::string& pattern);
  bool admits(const Constraints& constraints, const Json& value);
  bool fits_string(const Constraints& constraints, const std::string& text);
  bool fits_object(const Constraints& constraints, const Json& object);

  // False if a value may satisfy both.
  bool exclude(const Schemas& one, const Schemas& other, size_t depth);
  bool exclude(const Constraints& one, const Constraints& other, size_t depth);
  bool exclude_strings(const Constraints& one, const Constraints& other);
  bool exclude_objects(const Constraints& one, const Constraints& other, size_t depth);

  const Json& root_;
  Budget& budget_;
  std::map<Schemas, std::vector<Constraints>> alternatives_;
  std::map<std::string, TextAutomaton> automata_;
  std::set<const Json*> met_one_ofs_;
  Schemas unchecked_one_ofs_;
};

}  // namespace spillway::grammar
