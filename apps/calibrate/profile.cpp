#include "calibrate/profile.hpp"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/units.hpp"
#include "base/whole_file.hpp"
#include "model/synth/output_file.hpp"

namespace spillway::calibrate {

namespace {

constexpr std::string_view profile_format = "spillway-skip-profile";
constexpr int profile_version = 1;
constexpr uint64_t most_profile_bytes = MiB;

bool is_profile(const std::filesystem::path& path) {
  if (file_size(path) > most_profile_bytes) return false;
  const auto root = nlohmann::json::parse(std::ifstream(path), nullptr, false);
  return root.contains("format") && root["format"] == profile_format;
}

}  // namespace

void check_destination(const std::filesystem::path& path) {
  std::error_code unreachable;
  if (std::filesystem::exists(path, unreachable)) {
    if (!is_regular_file(path) || !(is_empty(path) || is_profile(path))) {
      refuse("{} exists and is no skip profile, so it stays. Choose another -o.", path.string());
    }
  }
  const OutputFile discarded(path, 64 * KiB);
}

void write_profile(const Profile& profile, const std::filesystem::path& path) {
  WholeFile(path).write(profile_json(profile));
}

std::string profile_json(const Profile& profile) {
  using Json = nlohmann::ordered_json;
  Json root{{"format", profile_format},
            {"version", profile_version},
            {"model", profile.model},
            {"fingerprint", profile.fingerprint},
            {"block_bytes", profile.block_bytes},
            {"context", profile.context},
            {"ranking_chunks", profile.ranking_chunks},
            {"test_chunks", profile.test_chunks},
            {"perplexity", profile.whole.quality.perplexity},
            {"tokens_per_second", profile.whole.tokens_per_second},
            {"ranking", Json::array()},
            {"points", Json::array()}};
  for (const RankedBlock& block : profile.ranking) {
    root["ranking"].push_back(
        {{"layer", block.layer}, {"kind", block.attention ? "attention" : "feed_forward"}});
  }
  for (const Point& point : profile.points) {
    root["points"].push_back({{"blocks", point.blocks},
                              {"bytes", point.bytes},
                              {"tokens_per_second", point.tokens_per_second},
                              {"perplexity", point.quality.perplexity},
                              {"kl_divergence", point.quality.kl_divergence},
                              {"top_agreement", point.quality.top_agreement}});
  }
  return root.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string profile_table(const Profile& profile) {
  std::string text =
      "point  attention  feed-forward     bytes skipped  predicted tok/s          perplexity"
      "  KL divergence  same top token\n";
  for (size_t row = 0; row <= profile.points.size(); ++row) {
    const Point& point = row == 0 ? profile.whole : profile.points[row - 1];
    const size_t attention = std::ranges::count_if(std::span(profile.ranking).first(point.blocks),
                                                   &RankedBlock::attention);
    const Quality& quality = point.quality;
    text += fmt::format(
        "{:>5}{:>11}{:>14}{:>11}{:>6.1f}%{:>17.2f}{:>11.3f}{:>+8.1f}%{:>15.4f}{:>15.1f}%\n", row,
        attention, point.blocks - attention, decimal_size(point.bytes),
        100 * static_cast<double>(point.bytes) / static_cast<double>(profile.block_bytes),
        point.tokens_per_second, quality.perplexity,
        100 * (quality.perplexity / profile.whole.quality.perplexity - 1), quality.kl_divergence,
        100 * quality.top_agreement);
  }
  return text;
}

}  // namespace spillway::calibrate
