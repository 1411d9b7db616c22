#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "text/jinja/tracked_text.hpp"

namespace spillway::jinja {

class Value;
struct Arguments;
using List = Vector<Value>;
using Dict = Vector<std::pair<Value, Value>>;  // in order of insertion
using Function = std::function<Value(const Arguments&)>;

// A Python value, cheap to copy. Only a namespace can change, and no value may hold a namespace or
// a function, so there are no cycles. An accessor refuses a value of another type.
class Value {
 public:
  enum class Type {
    undefined,
    none,
    boolean,
    integer,
    real,
    text,
    list,
    tuple,
    dict,
    names,
    function
  };

  Value() = default;
  Value(std::nullptr_t) : type_(Type::none) {}
  Value(bool flag) : type_(Type::boolean), integer_(flag ? 1 : 0) {}
  Value(int64_t integer) : type_(Type::integer), integer_(integer) {}
  Value(size_t count) : Value(static_cast<int64_t>(count)) {}
  Value(double real) : type_(Type::real), real_(real) {}
  Value(const char*) = delete;  // text needs an origin
  Value(Text text);
  Value(List items, Type type = Type::list);
  Value(Dict entries, Type type = Type::dict);
  explicit Value(Function function);
  // A number that is printed with more digits than it is reckoned with.
  static Value long_number(double nearest, Text digits);

  Type type() const { return type_; }
  std::string_view type_name() const;
  bool is(Type type) const { return type_ == type; }
  bool defined() const { return !is(Type::undefined); }
  bool is_integral() const { return is(Type::boolean) || is(Type::integer); }
  bool is_number() const { return is_integral() || is(Type::real); }
  bool is_list() const { return is(Type::list) || is(Type::tuple); }
  // Neither undefined nor none.
  bool given() const { return defined() && !is(Type::none); }

  int64_t integer() const;
  double real() const;
  const Text* long_digits() const;  // null unless it is a long number
  const Text& text() const;
  const List& list() const;
  const Dict& dict() const;  // of a namespace too
  Value call(const Arguments& arguments) const;
  // Changes a namespace.
  void assign(const Value& name, Value value) const;

  bool truthy() const;
  size_t length() const;
  // What a loop visits: items, keys or characters.
  List elements() const;

  bool operator==(const Value& other) const;
  bool operator<(const Value& other) const;

 private:
  void require(bool holds, std::string_view wanted) const;
  void hold(const Value& part);

  Type type_ = Type::undefined;
  uint32_t depth_ = 0;
  int64_t integer_ = 0;
  double real_ = 0;
  std::shared_ptr<void> object_;
};

const Value* find_entry(const Dict& dict, const Value& key);
void set_entry(Dict& dict, const Value& key, Value value);

struct Arguments {
  List positional;
  Dict named;

  Value get(size_t position, std::string_view name, Value fallback = {}) const;
};

}  // namespace spillway::jinja
