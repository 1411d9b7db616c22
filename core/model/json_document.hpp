// JSON that comes with a model: large, read once, and checked as it is used. A value of the wrong
// kind is refused by its path, as in "config.json: rope_scaling.factor is "x", but must be ...".
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace spillway {

class JsonValue;

class JsonDocument {
 public:
  // `origin` is the file that errors name. A byte-order mark is skipped.
  JsonDocument(std::string origin, std::string_view text);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;

  JsonValue root() const;

 private:
  friend class JsonValue;
  class Parser;

  struct Text {
    uint32_t start = 0;  // in `texts_`
    uint32_t bytes = 0;
  };
  struct List {};
  struct Object {};
  // Nodes are in the order of the text, so a node's descendants follow it.
  struct Node {
    std::variant<std::monostate, bool, int64_t, double, Text, List, Object> value;
    Text key;
    uint32_t parent = 0;
    uint32_t end = 0;  // the first node that is not a descendant
  };

  std::string_view view(Text text) const { return {texts_.data() + text.start, text.bytes}; }

  std::string origin_;
  std::string texts_;
  std::deque<Node> nodes_;
};

// A place in a document, which must outlive it. Null and a missing key both count as absent.
class JsonValue {
 public:
  explicit operator bool() const;
  bool is_missing() const { return !missing_.empty(); }  // absent without being null
  bool is_text() const;
  bool is_list() const;

  // Of an absent value these are absent or empty.
  JsonValue operator[](std::string_view key) const;
  std::vector<JsonValue> members() const;
  std::vector<JsonValue> items() const;

  std::string_view key() const;
  const std::string& origin() const { return document_->origin_; }

  // T is bool, int64_t, double or std::string_view. An integer serves as a real number.
  template <class T>
  T get() const;
  template <class T>
  T get_or(T otherwise) const {
    return *this ? get<T>() : otherwise;
  }
  std::string_view text_or(std::string_view otherwise = "") const;
  // An integer from 0 to `most`.
  uint64_t count(uint64_t most) const;

  [[noreturn]] void reject(std::string_view rule) const;
  [[noreturn]] void unsupported(std::string_view advice) const;

 private:
  friend class JsonDocument;
  JsonValue(const JsonDocument* document, uint32_t index, std::string missing = "")
      : document_(document), index_(index), missing_(std::move(missing)) {}

  const JsonDocument::Node& node() const { return document_->nodes_[index_]; }
  template <class Kind>
  const Kind* as() const;
  std::vector<JsonValue> children() const;
  std::string path() const;
  std::string shown() const;

  const JsonDocument* document_;
  uint32_t index_;
  std::string missing_;  // the keys that lead on from the node, and are not there
};

template <>
bool JsonValue::get() const;
template <>
int64_t JsonValue::get() const;
template <>
double JsonValue::get() const;
template <>
std::string_view JsonValue::get() const;

}  // namespace spillway
