// The `<architecture>.*` keys. A value that is missing or out of range is refused by name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "model/metadata.hpp"

namespace spillway {

class ArchitectureKeys {
 public:
  explicit ArchitectureKeys(const Metadata& metadata);

  bool are_of(std::string_view architecture) const {
    return prefix_ == std::string(architecture) + ".";
  }

  template <class T>
  std::optional<T> find(std::string_view key) const {
    return metadata_.find<T>(full(key));
  }

  // From 1 to `most`.
  uint32_t size(std::string_view key, int64_t most, std::optional<int64_t> otherwise = {}) const;
  // The same, where the key may instead list a value for each layer.
  uint32_t size_in(uint32_t layer, std::string_view key, int64_t most,
                   std::optional<int64_t> otherwise = {}) const;
  // From 0 to `most`, and 0 if missing.
  uint32_t count(std::string_view key, int64_t most) const;
  // Nothing unless the key is a list, which then has an item for each layer.
  std::optional<int64_t> listed(uint32_t layer, std::string_view key) const;
  // A list of at least `least` items.
  Metadata::Integers list(std::string_view key, size_t least) const;
  // Not negative. The key has one for all layers or for each.
  std::optional<float> limit_in(uint32_t layer, std::string_view key) const;

  double positive(std::string_view key, std::optional<double> otherwise = {}) const;
  // For keys in which 0 means unset.
  double positive_or(std::string_view key, double otherwise) const;

  template <class T>
  [[noreturn]] void reject(std::string_view key, T value, std::string_view rule) const {
    refuse("{}: {} is {}, but must be {}. Convert the model again.", metadata_.origin(), full(key),
           value, rule);
  }

  template <class T>
  [[noreturn]] void unsupported(std::string_view feature, std::string_view key, T value) const {
    refuse("{} uses {} ({} is {}), which spillway does not support. Use another model.",
           metadata_.origin(), feature, full(key), value);
  }

 private:
  std::string full(std::string_view key) const { return prefix_ + std::string(key); }
  uint32_t within(std::string_view key, int64_t value, int64_t least, int64_t most) const;

  template <class T>
  T required(std::string_view key, std::optional<T> otherwise) const {
    return otherwise ? find<T>(key).value_or(*otherwise) : metadata_.get<T>(full(key));
  }

  const Metadata& metadata_;
  std::string prefix_;
};

}  // namespace spillway
