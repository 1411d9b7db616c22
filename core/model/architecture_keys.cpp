#include "model/architecture_keys.hpp"

#include <limits>

namespace spillway {

ArchitectureKeys::ArchitectureKeys(const Metadata& metadata)
    : metadata_(metadata), prefix_(metadata.get<std::string>("general.architecture") + ".") {}

uint32_t ArchitectureKeys::within(std::string_view key, int64_t value, int64_t least,
                                  int64_t most) const {
  if (value < least || value > most) reject(key, value, fmt::format("from {} to {}", least, most));
  return static_cast<uint32_t>(value);
}

uint32_t ArchitectureKeys::size(std::string_view key, int64_t most,
                                std::optional<int64_t> otherwise) const {
  return within(key, required(key, otherwise), 1, most);
}

uint32_t ArchitectureKeys::size_in(uint32_t layer, std::string_view key, int64_t most,
                                   std::optional<int64_t> otherwise) const {
  const std::optional<int64_t> own = listed(layer, key);
  return own ? within(key, *own, 1, most) : size(key, most, otherwise);
}

uint32_t ArchitectureKeys::count(std::string_view key, int64_t most) const {
  return within(key, find<int64_t>(key).value_or(0), 0, most);
}

std::optional<int64_t> ArchitectureKeys::listed(uint32_t layer, std::string_view key) const {
  const auto found = metadata_.entries().find(full(key));
  if (found == metadata_.entries().end()) return std::nullopt;
  const auto* list = std::get_if<Metadata::Integers>(&found->second);
  if (list == nullptr) return std::nullopt;
  if (const auto layers = required<int64_t>("block_count", {}); std::ssize(*list) != layers) {
    reject(key, fmt::format("a list of {}", list->size()), fmt::format("a list of {}", layers));
  }
  return list->at(layer);
}

Metadata::Integers ArchitectureKeys::list(std::string_view key, size_t least) const {
  auto items = metadata_.get<Metadata::Integers>(full(key));
  if (items.size() < least) {
    reject(key, fmt::format("a list of {}", items.size()), fmt::format("a list of {}", least));
  }
  return items;
}

std::optional<float> ArchitectureKeys::limit_in(uint32_t layer, std::string_view key) const {
  const std::optional<Metadata::Reals> limits = find<Metadata::Reals>(key);
  if (!limits) return std::nullopt;
  if (limits->size() != 1 && limits->size() <= layer) {
    reject(key, fmt::format("a list of {}", limits->size()), "a list with one for each layer");
  }
  const float limit = limits->at(limits->size() == 1 ? 0 : layer);
  if (!(limit >= 0)) reject(key, limit, "0 or more");
  return limit;
}

double ArchitectureKeys::positive(std::string_view key, std::optional<double> otherwise) const {
  using Limits = std::numeric_limits<float>;
  const double value = required(key, otherwise);
  if (!(value >= Limits::min() && value <= Limits::max())) reject(key, value, "a positive number");
  return value;
}

double ArchitectureKeys::positive_or(std::string_view key, double otherwise) const {
  return find<double>(key).value_or(0) == 0 ? otherwise : positive(key);
}

}  // namespace spillway
