#include "text/jinja/value.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace spillway::jinja {
namespace {

template <class Object>
std::shared_ptr<void> share(Object object) {
  Budget::spend(4);
  return std::allocate_shared<Object>(Budgeted<Object>(), std::move(object));
}

}  // namespace

Value::Value(Text text) : type_(Type::text), object_(share(std::move(text))) {}
Value::Value(Function function) : type_(Type::function), object_(share(std::move(function))) {}

Value::Value(List items, Type type) : type_(type) {
  for (const Value& item : items) hold(item);
  object_ = share(std::move(items));
}

Value::Value(Dict entries, Type type) : type_(type) {
  for (const auto& [key, value] : entries) {
    hold(key);
    hold(value);
  }
  object_ = share(std::move(entries));
}

Value Value::long_number(double nearest, Text digits) {
  Value number(nearest);
  number.object_ = share(std::move(digits));
  return number;
}

void Value::hold(const Value& part) {
  Budget::spend(1);
  if (part.is(Type::names) || part.is(Type::function)) {
    refuse("{} cannot be put in {}", part.type_name(), type_name());
  }
  depth_ = std::max(depth_, part.depth_ + 1);
  check_depth(depth_);
}

std::string_view Value::type_name() const {
  constexpr std::array<std::string_view, 11> names = {
      "an undefined value", "none",   "a boolean", "an integer", "a float",
      "a string",           "a list", "a tuple",   "a mapping",  "a namespace",
      "a function"};
  return names[static_cast<size_t>(type_)];
}

void Value::require(bool holds, std::string_view wanted) const {
  if (!holds) refuse("it needs {} but has {}", wanted, type_name());
}

int64_t Value::integer() const {
  require(is_integral(), "an integer");
  return integer_;
}

double Value::real() const {
  require(is_number(), "a number");
  return is(Type::real) ? real_ : static_cast<double>(integer_);
}

const Text* Value::long_digits() const {
  return is(Type::real) ? static_cast<const Text*>(object_.get()) : nullptr;
}

const Text& Value::text() const {
  require(is(Type::text), "a string");
  return *static_cast<const Text*>(object_.get());
}

const List& Value::list() const {
  require(is_list(), "a list");
  return *static_cast<const List*>(object_.get());
}

const Dict& Value::dict() const {
  require(is(Type::dict) || is(Type::names), "a mapping");
  return *static_cast<const Dict*>(object_.get());
}

Value Value::call(const Arguments& arguments) const {
  require(is(Type::function), "a function");
  return (*static_cast<const Function*>(object_.get()))(arguments);
}

void Value::assign(const Value& name, Value value) const {
  require(is(Type::names), "a namespace");
  Value(*this).hold(value);
  set_entry(*static_cast<Dict*>(object_.get()), name, std::move(value));
}

bool Value::truthy() const {
  if (is_number()) return real() != 0;
  if (is(Type::text)) return text().size() != 0;
  if (is_list() || is(Type::dict)) return length() != 0;
  return given();
}

size_t Value::length() const {
  if (!defined()) return 0;
  if (is(Type::text)) return text().character_offsets().size() - 1;
  return is(Type::dict) ? dict().size() : list().size();
}

List Value::elements() const {
  List result;
  if (is(Type::text)) {
    const Vector<uint32_t> offsets = text().character_offsets();
    for (size_t at = 0; at + 1 < offsets.size(); ++at) {
      result.emplace_back(text().slice(offsets[at], offsets[at + 1] - offsets[at]));
    }
  } else if (is(Type::dict)) {
    for (const auto& entry : dict()) result.push_back(entry.first);
  } else if (defined()) {
    result = list();
  }
  Budget::spend(result.size());
  return result;
}

bool Value::operator==(const Value& other) const {
  Budget::spend(1);
  if (is_integral() && other.is_integral()) return integer_ == other.integer_;
  if (is_number() && other.is_number()) return real() == other.real();
  if (type_ != other.type_) return false;
  if (object_ == other.object_) return true;
  if (is(Type::text)) {
    if (text().size() == other.text().size()) Budget::spend(text().size() / 16);
    return text().view() == other.text().view();
  }
  if (is_list()) return list() == other.list();
  return is(Type::dict) && length() == other.length() &&
         std::all_of(dict().begin(), dict().end(), [&](const auto& entry) {
           const Value* found = find_entry(other.dict(), entry.first);
           return found != nullptr && *found == entry.second;
         });
}

bool Value::operator<(const Value& other) const {
  Budget::spend(1);
  if (is_integral() && other.is_integral()) return integer_ < other.integer_;
  if (is(Type::text)) {
    Budget::spend_on_bytes(text().size());
    return text().view() < other.text().view();
  }
  if (!is_list()) return real() < other.real();
  return std::lexicographical_compare(list().begin(), list().end(), other.list().begin(),
                                      other.list().end());
}

const Value* find_entry(const Dict& dict, const Value& key) {
  for (const auto& entry : dict) {
    if (entry.first == key) return &entry.second;
  }
  return nullptr;
}

void set_entry(Dict& dict, const Value& key, Value value) {
  for (auto& entry : dict) {
    if (entry.first != key) continue;
    entry.second = std::move(value);
    return;
  }
  dict.emplace_back(key, std::move(value));
}

Value Arguments::get(size_t position, std::string_view name, Value fallback) const {
  if (position < positional.size()) return positional[position];
  Budget::spend(named.size());
  for (const auto& [key, value] : named) {
    if (key.text().view() == name) return value;
  }
  return fallback;
}

}  // namespace spillway::jinja
