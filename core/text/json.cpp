#include "text/json.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/utf8.hpp"

namespace spillway {
namespace {

// The library's own builder searches an ordered object for each new key, and copies all its values
// whenever it grows. This one gathers the members first.
class JsonBuilder final : public nlohmann::json_sax<Json> {
 public:
  JsonBuilder(std::string_view what, Json& result) : what_(what), result_(result) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(value); }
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

  bool add(Json value) {
    if (++values_ > max_json_values) refuse("{} has more than {} values.", what_, max_json_values);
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
    open_.emplace_back();
    return true;
  }
  Container leave() {
    Container inner = std::move(open_.back());
    open_.pop_back();
    return inner;
  }

  std::string_view what_;
  Json& result_;
  size_t values_ = 0;
  std::vector<Container> open_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view what) {
  Json result;
  JsonBuilder builder(what, result);
  Json::sax_parse(text, &builder);
  return result;
}

std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

const Json& member(const Json& object, std::string_view key) {
  static const Json absent;
  const auto found = object.find(key);
  return found != object.end() ? *found : absent;
}

}  // namespace spillway
