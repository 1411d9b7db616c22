#include "engine/popularity.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/user_cache.hpp"

namespace spillway {

namespace {

constexpr int version = 1;

}  // namespace

std::string popularity_file_name(uint64_t identity) {
  return fmt::format("experts/{:016x}.json", identity);
}

std::vector<float> load_popularity(uint64_t identity, size_t experts) {
  try {
    const auto stored =
        nlohmann::json::parse(std::ifstream(cache_path(popularity_file_name(identity))));
    auto shares = stored.at("shares").get<std::vector<float>>();
    const bool fits =
        stored.at("version") == version && shares.size() == experts &&
        stored.at("model") == fmt::format("{:016x}", identity) &&
        std::ranges::all_of(shares, [](float share) { return share >= 0 && share <= 1; });
    return fits ? shares : std::vector<float>();
  } catch (const std::exception&) {
    return {};
  }
}

void save_popularity(uint64_t identity, std::span<const float> shares) {
  save_in_cache(popularity_file_name(identity),
                fmt::format("{{\"version\": {}, \"model\": \"{:016x}\", \"shares\": [{:.3g}]}}\n",
                            version, identity, fmt::join(shares, ", ")));
}

}  // namespace spillway
