#include "text/json.hpp"

#include <nlohmann/json.hpp>

#include "host/error.hpp"
#include "text/utf8.hpp"

namespace spillway {
namespace {

// Reads the text once without building anything.
class LimitChecker final : public nlohmann::json_sax<Json> {
 public:
  explicit LimitChecker(std::string_view what) : what_(what) {}

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(int64_t /*value*/) override { return count(); }
  bool number_unsigned(uint64_t /*value*/) override { return count(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return count(); }
  bool string(std::string& /*value*/) override { return count(); }
  bool binary(Json::binary_t& /*value*/) override { return count(); }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& /*name*/) override {
    if (++keys_.back() > max_json_keys) {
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
  bool count() {
    if (++values_ > max_json_values) refuse("{} has more than {} values.", what_, max_json_values);
    return true;
  }
  bool enter() {
    keys_.push_back(0);
    if (keys_.size() > max_json_depth) {
      refuse("{} nests more than {} levels deep.", what_, max_json_depth);
    }
    return count();
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::string_view what_;
  size_t values_ = 0;
  std::vector<size_t> keys_;  // of each open array or object
};

}  // namespace

Json parse_json(std::string_view text, std::string_view what) {
  LimitChecker checker(what);
  Json::sax_parse(text, &checker);
  return Json::parse(text);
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
