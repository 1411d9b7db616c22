#include "text/json.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/utf8.hpp"

namespace spillway {
namespace {

std::string_view verbatim_text(const Json& value) {
  const Json::binary_t& bytes = value.get_binary();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

bool is_digit(char character) { return character >= '0' && character <= '9'; }

// Of a number that the library has read as a double, as it does an integer beyond 64 bits.
bool loses_digits(std::string_view number) {
  if (number.find_first_of(".eE") == std::string_view::npos) return true;
  number = number.substr(0, number.find_first_of("eE"));
  number.remove_prefix(std::min(number.find_first_of("123456789"), number.size()));
  return std::ranges::count_if(number, is_digit) > std::numeric_limits<double>::max_digits10;
}

// For an error, the library copies all since the last string or number several times, with eight
// bytes for each line break or tab.
void check_layout(std::string_view text, std::string_view what) {
  constexpr size_t most_breaks = 200'000;
  size_t breaks = 0;
  for (const char character : text) {
    if (character == '"') breaks = 0;
    if (static_cast<uint8_t>(character) < ' ' && ++breaks > most_breaks) {
      refuse("{} has more than {} line breaks and tabs between two strings.", what, most_breaks);
    }
  }
}

// The library's own builder searches an ordered object for each new key, and copies all its values
// whenever it grows. This one gathers the members first.
class JsonBuilder final : public nlohmann::json_sax<Json> {
 public:
  JsonBuilder(std::string_view what, size_t most_values, Json& result)
      : what_(what), most_values_(most_values), result_(result) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& text) override {
    if (!loses_digits(text)) return add(value);
    count_allocation();
    return add(verbatim_json(text));
  }
  bool string(std::string& value) override {
    count_allocation();
    return add(std::move(value));
  }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_array() override { return add(std::move(leave().items)); }

  bool end_object() override {
    Container members = leave();
    std::vector<const std::string*> keys(members.items.size());
    for (const auto& [name, place] : members.places) keys[place] = &name;
    Json::object_t object;
    object.reserve(keys.size());
    for (size_t at = 0; at < keys.size(); ++at) {
      object.emplace_back(*keys[at], std::move(members.items[at]));
    }
    return add(std::move(object));
  }

  // Of equal keys, the first gives the place and the last the value, as in Python.
  bool key(std::string& name) override {
    count_allocation();
    Container& members = open_.back();
    members.next = members.places.try_emplace(name, members.items.size()).first->second;
    if (members.places.size() > max_json_keys) {
      refuse("{} has an object with more than {} keys.", what_, max_json_keys);
    }
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    std::string_view cause = error.what();  // starts with "[json.exception...] "
    cause = cause.substr(cause.find(' ') + 1, 300);
    // In one line of a file, "line 1" would mislead.
    constexpr std::string_view first_line = "parse error at line 1, ";
    if (cause.starts_with(first_line)) cause.remove_prefix(first_line.size());
    refuse("{} is not valid JSON: {}", what_, repair_utf8(cause));
  }

 private:
  struct Container {
    Json::array_t items;
    std::map<std::string, size_t> places;  // of an object's keys among the items
    size_t next = 0;                       // the place of the coming value
  };

  void count_allocation() {
    if (++allocations_ > max_json_allocations) {
      refuse("{} is past the limit of {} keys, strings, lists and objects.", what_,
             max_json_allocations);
    }
  }
  bool add(Json value) {
    if (++values_ > most_values_) refuse("{} has more than {} values.", what_, most_values_);
    if (open_.empty()) {
      result_ = std::move(value);
    } else {
      Container& inner = open_.back();
      if (inner.next == inner.items.size()) inner.items.emplace_back();
      inner.items[inner.next++] = std::move(value);
    }
    return true;
  }
  bool enter() {
    if (open_.size() == max_json_depth) {
      refuse("{} nests more than {} levels deep.", what_, max_json_depth);
    }
    count_allocation();
    open_.emplace_back();
    return true;
  }
  Container leave() {
    Container inner = std::move(open_.back());
    open_.pop_back();
    return inner;
  }

  std::string_view what_;
  size_t most_values_;
  Json& result_;
  size_t values_ = 0;
  size_t allocations_ = 0;
  std::vector<Container> open_;
};

// Of the verbatim values within.
size_t verbatim_bytes(const Json& value) {
  if (!value.is_structured()) return is_verbatim(value) ? verbatim_text(value).size() : 0;
  size_t bytes = 0;
  for (const Json& inner : value) bytes += verbatim_bytes(inner);
  return bytes;
}

std::string dumped(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void write_json(const Json& value, std::string& out) {
  if (!value.is_structured()) {
    is_verbatim(value) ? out.append(verbatim_text(value)) : out.append(dumped(value));
    return;
  }
  out += value.is_array() ? '[' : '{';
  for (auto entry = value.begin(); entry != value.end(); ++entry) {
    if (entry != value.begin()) out += ',';
    if (value.is_object()) out.append(dumped(entry.key())).append(":");
    write_json(*entry, out);
  }
  out += value.is_array() ? ']' : '}';
}

}  // namespace

Json parse_json(std::string_view text, std::string_view what, size_t most_values) {
  check_layout(text, what);
  Json result;
  JsonBuilder builder(what, most_values, result);
  Json::sax_parse(text, &builder);
  return result;
}

std::string json_text(const Json& value) {
  const size_t bytes = verbatim_bytes(value);
  if (bytes == 0) return dumped(value);
  std::string text;
  text.reserve(bytes + bytes / 4);
  write_json(value, text);
  return text;
}

Json verbatim_json(std::string_view text) {
  return Json::binary(std::vector<uint8_t>(text.begin(), text.end()));
}

bool is_verbatim(const Json& value) { return value.is_binary(); }

std::optional<double> number_in(const Json& value) {
  if (value.is_number()) return value.get<double>();
  if (!is_verbatim(value)) return std::nullopt;
  const std::string_view text = verbatim_text(value);
  double number = 0;  // which stays for one that is too near to zero
  const bool whole = std::from_chars(text.begin(), text.end(), number).ptr == text.end();
  return whole ? std::optional(number) : std::nullopt;
}

size_t count_values(const Json& value) {
  size_t count = 1;
  if (value.is_structured()) {
    for (const Json& inner : value) count += count_values(inner);
  }
  return count;
}

const Json& member(const Json& object, std::string_view key) {
  static const Json absent;
  const auto found = object.find(std::string(key));
  return found != object.end() ? *found : absent;
}

}  // namespace spillway
