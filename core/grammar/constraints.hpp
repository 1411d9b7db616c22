// The keywords of JSON Schema that say something of one value, merged over several schemas.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "grammar/number_range.hpp"
#include "text/json.hpp"

namespace spillway::grammar {

// A value must satisfy all of them. They point into the document that is being read.
using Schemas = std::vector<const Json*>;

namespace types {
inline constexpr unsigned null = 1;
inline constexpr unsigned boolean = 2;
inline constexpr unsigned integer = 4;
inline constexpr unsigned fraction = 8;  // a number that is no integer
inline constexpr unsigned string = 16;
inline constexpr unsigned array = 32;
inline constexpr unsigned object = 64;
inline constexpr unsigned number = integer | fraction;
inline constexpr unsigned any = 127;
}  // namespace types

unsigned type_bit(const Json& value);
std::optional<Number> exact_number(const Json& value);
// As JSON Schema compares: 1 is 1.0, and keys have no order.
bool same_value(const Json& one, const Json& other);

struct CountRange {
  size_t least = 0;
  size_t most = Grammar::unbounded;

  bool contains(size_t count) const { return least <= count && count <= most; }
  bool misses(const CountRange& other) const { return most < other.least || other.most < least; }
  auto operator<=>(const CountRange&) const = default;  // NOLINT(modernize-use-nullptr)
};

class Constraints {
 public:
  // Of objects whose $ref, allOf, anyOf and oneOf are accounted for. Refuses a keyword that is
  // malformed or that cannot be enforced.
  Constraints(Schemas schemas, Budget& budget);

  Schemas of_item(size_t index) const;
  Schemas of_property(const std::string& name) const;

  unsigned allowed_types = types::any;
  unsigned hinted_types = 0;  // those that some keyword is about
  std::optional<std::vector<const Json*>> values;

  NumberRange numbers;

  CountRange length;
  std::set<std::string> patterns;
  std::set<std::string> formats;  // as patterns

  CountRange item_count;
  size_t prefix_items = 0;

  CountRange property_count;
  std::vector<std::string> named_properties;  // those listed, then those that are only required
  std::set<std::string> required;
  bool lists_properties = false;
  Schemas additional_properties;
  Schemas property_names;

 private:
  void read_type(const Json& schema);
  void keep_values(std::vector<const Json*> allowed, Budget& budget);
  void read_numbers(const Json& schema);
  void read_strings(const Json& schema);
  void read_arrays(const Json& schema);
  void read_objects(const Json& schema);
  const Json& keyword(const Json& schema, std::string_view name, unsigned about, unsigned takes);
  void narrow(CountRange& range, const Json& schema, std::string_view counted, unsigned about);

  Schemas schemas_;
};

}  // namespace spillway::grammar
