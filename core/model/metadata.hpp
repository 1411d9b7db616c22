// A model's hyperparameters and vocabulary, under GGUF's keys whatever format they came from.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace spillway {

class Metadata {
 public:
  using Integers = std::vector<int64_t>;
  using Reals = std::vector<float>;
  using Texts = std::vector<std::string>;
  // The file's integers of every width become int64_t, and its lists of flags become Integers.
  using Value = std::variant<bool, int64_t, double, std::string, Integers, Reals, Texts>;
  using Entries = std::map<std::string, Value, std::less<>>;

  // `origin` is the file that errors name.
  explicit Metadata(std::string origin = "the model") : origin_(std::move(origin)) {}

  const std::string& origin() const { return origin_; }
  const Entries& entries() const { return entries_; }
  bool contains(std::string_view key) const { return entries_.contains(key); }
  void set(std::string key, Value value);

  // T is one of Value's types. A value of another type serves if it has one reading as T, as 1 has
  // as a flag, 4096.0 as an integer, or [8, 8] as 8. Any other is refused, naming the key.
  template <class T>
  std::optional<T> find(std::string_view key) const;
  // Refuses a missing key too.
  template <class T>
  T get(std::string_view key) const;

 private:
  std::string origin_;
  Entries entries_;
};

}  // namespace spillway
