#include "model/json_document.hpp"

#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "model/file_checks.hpp"

namespace spillway {

// The events of nlohmann::json_sax. A flat table takes a third of the memory of the library's tree.
class JsonDocument::Parser {
 public:
  explicit Parser(JsonDocument& document) : document_(document) {}

  bool null() { return add(std::monostate()); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) {
    const bool fits = value <= uint64_t{std::numeric_limits<int64_t>::max()};
    return fits ? add(static_cast<int64_t>(value)) : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(const std::string& value) { return add(keep(value)); }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  bool key(const std::string& name) {
    key_ = keep(name);
    return true;
  }
  bool start_object(size_t /*size*/) { return enter(Object()); }
  bool start_array(size_t /*size*/) { return enter(List()); }
  bool end_object() { return leave(); }
  bool end_array() { return leave(); }
  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const std::exception& error) const {
    const std::string_view cause = error.what();  // starts with "[json.exception...] "
    refuse("{} is not valid JSON ({}). Download it again.", document_.origin_,
           printable(cause.substr(cause.find(' ') + 1)));
  }

 private:
  uint32_t nodes() const { return static_cast<uint32_t>(document_.nodes_.size()); }

  Text keep(const std::string& text) {
    const auto start = static_cast<uint32_t>(document_.texts_.size());
    document_.texts_ += text;
    return {start, static_cast<uint32_t>(text.size())};
  }
  bool add(decltype(Node::value) value) {
    if (nodes() == most_document_values) {
      refuse("{} has more values than the limit of {}.", document_.origin_, most_document_values);
    }
    document_.nodes_.push_back(
        {value, std::exchange(key_, {}), open_.empty() ? 0 : open_.back(), nodes() + 1});
    return true;
  }
  bool enter(decltype(Node::value) value) {
    if (open_.size() == most_document_depth) {
      refuse("{} nests deeper than the limit of {} levels.", document_.origin_,
             most_document_depth);
    }
    add(value);
    open_.push_back(nodes() - 1);
    return true;
  }
  bool leave() {
    document_.nodes_[open_.back()].end = nodes();
    open_.pop_back();
    return true;
  }

  JsonDocument& document_;
  std::vector<uint32_t> open_;
  Text key_;
};

JsonDocument::JsonDocument(std::string origin, std::string_view text) : origin_(std::move(origin)) {
  check_document_size(origin_, text.size());
  check_not_a_stand_in(origin_, text.substr(0, 256));
  texts_.reserve(text.size());
  Parser parser(*this);
  nlohmann::json::sax_parse(text, &parser);
}

JsonValue JsonDocument::root() const { return {this, 0}; }

template <class Kind>
const Kind* JsonValue::as() const {
  return is_missing() ? nullptr : std::get_if<Kind>(&node().value);
}

JsonValue::operator bool() const { return !is_missing() && as<std::monostate>() == nullptr; }
bool JsonValue::is_text() const { return as<JsonDocument::Text>() != nullptr; }
bool JsonValue::is_list() const { return as<JsonDocument::List>() != nullptr; }
std::string_view JsonValue::key() const { return document_->view(node().key); }

JsonValue JsonValue::operator[](std::string_view key) const {
  JsonValue found(document_, index_, fmt::format("{}.{}", missing_, key));
  for (const JsonValue& member : members()) {
    if (member.key() == key) found = member;  // the last of equal keys counts, as in Python
  }
  return found;
}

std::vector<JsonValue> JsonValue::members() const {
  if (*this && as<JsonDocument::Object>() == nullptr) reject("an object");
  return children();
}

std::vector<JsonValue> JsonValue::items() const {
  if (*this && !is_list()) reject("a list");
  return children();
}

std::vector<JsonValue> JsonValue::children() const {
  std::vector<JsonValue> found;
  if (!*this) return found;
  for (uint32_t at = index_ + 1; at < node().end; at = document_->nodes_[at].end) {
    found.push_back({document_, at});
  }
  return found;
}

template <>
bool JsonValue::get() const {
  if (const auto* flag = as<bool>()) return *flag;
  reject("true or false");
}

template <>
int64_t JsonValue::get() const {
  if (const auto* integer = as<int64_t>()) return *integer;
  reject("an integer");
}

template <>
double JsonValue::get() const {
  if (const auto* integer = as<int64_t>()) return static_cast<double>(*integer);
  if (const auto* real = as<double>()) return *real;
  reject("a number");
}

template <>
std::string_view JsonValue::get() const {
  if (const auto* text = as<JsonDocument::Text>()) return document_->view(*text);
  reject("text");
}

std::string_view JsonValue::text_or(std::string_view otherwise) const { return get_or(otherwise); }

uint64_t JsonValue::count(uint64_t most) const {
  const auto* integer = as<int64_t>();
  if (integer == nullptr || *integer < 0 || static_cast<uint64_t>(*integer) > most) {
    reject(fmt::format("an integer from 0 to {}", most));
  }
  return static_cast<uint64_t>(*integer);
}

std::string JsonValue::path() const {
  std::string path = missing_;
  for (JsonValue at(document_, index_); at.index_ != 0;) {
    const JsonValue parent(document_, at.node().parent);
    path.insert(0, parent.is_list() ? "[]" : "." + printable(at.key()));
    at = parent;
  }
  return path.empty() ? "its content" : path.substr(path.starts_with('.') ? 1 : 0);
}

std::string JsonValue::shown() const {
  if (!*this) return "missing";
  if (const auto* flag = as<bool>()) return fmt::format("{}", *flag);
  if (const auto* integer = as<int64_t>()) return fmt::format("{}", *integer);
  if (const auto* real = as<double>()) return fmt::format("{}", *real);
  if (is_text()) return fmt::format("\"{}\"", printable(get<std::string_view>()));
  return is_list() ? "a list" : "an object";
}

void JsonValue::reject(std::string_view rule) const {
  refuse("{}: {} is {}, but must be {}.", origin(), path(), shown(), rule);
}

void JsonValue::unsupported(std::string_view advice) const {
  refuse("{}: {} is {}, which is not supported. {}", origin(), path(), shown(), advice);
}

}  // namespace spillway
