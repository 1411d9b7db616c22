#include "profile.hpp"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "spillway/posix.hpp"

namespace skip {

namespace {

constexpr uint64_t profile_version = 1;
constexpr size_t most_profile_bytes = 1U << 20U;

void expect(bool holds, const char* rule) {
  if (!holds) throw std::domain_error(rule);
}

uint64_t whole_number(const nlohmann::json& value) {
  expect(value.is_number_unsigned(), "a layer or a count is no whole number");
  return value.get<uint64_t>();
}

spw_block read_block(const nlohmann::json& entry) {
  const auto kind = entry.at("kind").get<std::string>();
  expect(kind == "attention" || kind == "feed_forward", "a block is of an unknown kind");
  const uint64_t layer = whole_number(entry.at("layer"));
  expect(layer <= UINT32_MAX, "a layer is out of range");
  return {0, static_cast<uint32_t>(layer),
          kind == "attention" ? SPW_BLOCK_ATTENTION : SPW_BLOCK_FEED_FORWARD};
}

}  // namespace

Profile::Profile(std::string path) : path_(std::move(path)) {
  std::ifstream file(path_, std::ios::binary);
  std::string text(most_profile_bytes + 1, '\0');
  if (!file || file.read(text.data(), std::ssize(text)).bad()) {
    refuse("cannot be read: " + spw::error_text() + ".");
  }
  text.resize(file.gcount());
  if (text.size() > most_profile_bytes) refuse("is no skip profile: it is larger than 1 MiB.");
  try {
    parse(text);
  } catch (const spw::Failure&) {
    throw;
  } catch (const std::exception& problem) {
    // The library starts its messages with a code in brackets.
    const std::string cause = problem.what();
    refuse("is no valid skip profile (" + cause.substr(cause[0] == '[' ? cause.find(' ') + 1 : 0) +
           "). `spillway calibrate` writes one.");
  }
}

void Profile::parse(const std::string& text) {
  const auto root = nlohmann::json::parse(text);
  expect(root.at("format") == "spillway-skip-profile", "it names another format");
  if (const uint64_t version = whole_number(root.at("version")); version != profile_version) {
    refuse("is a profile of version " + std::to_string(version) + ", and this spillway reads " +
           std::to_string(profile_version) + ". Calibrate again.");
  }
  model_ = root.at("model").get<std::string>();
  fingerprint_ = root.at("fingerprint").get<std::string>();
  full_perplexity_ = root.at("perplexity").get<double>();
  expect(full_perplexity_ >= 1, "a perplexity is below 1");
  std::set<std::pair<uint32_t, int32_t>> ranked;
  for (const auto& entry : root.at("ranking")) {
    const spw_block block = ranking_.emplace_back(read_block(entry));
    expect(ranked.emplace(block.layer, block.kind).second, "it ranks a block twice");
  }
  for (const auto& entry : root.at("points")) {
    const Point point{whole_number(entry.at("blocks")), entry.at("perplexity").get<double>(),
                      entry.at("kl_divergence").get<double>(),
                      entry.at("top_agreement").get<double>()};
    expect(point.blocks <= ranking_.size(), "a point skips more blocks than are ranked");
    expect(point.blocks > (points_.empty() ? 0 : points_.back().blocks),
           "its points are out of order");
    expect(point.perplexity >= 1, "a perplexity is below 1");
    expect(point.top_agreement >= 0 && point.top_agreement <= 1, "an agreement is not from 0 to 1");
    points_.push_back(point);
  }
}

void Profile::refuse(const std::string& cause) const {
  throw spw::Failure(SPW_BAD_INPUT, path_ + " " + cause);
}

size_t Profile::point_within(double percent) const {
  size_t point = points_.size();
  while (point > 0 && points_[point - 1].perplexity > full_perplexity_ * (1 + percent / 100)) {
    --point;
  }
  return point;
}

void Profile::advise(size_t point, const spw_skip_view& view, spw_skip_advice& advice) const {
  if (fingerprint_ != view.fingerprint) {
    refuse("belongs to another model: it was measured on " + model_ + " (" + fingerprint_ +
           "), and this is " + view.model_name + " (" + view.fingerprint +
           "). Run `spillway calibrate` on this one.");
  }
  if (point > points_.size()) {
    refuse("has no point " + std::to_string(point) + ": its last is " +
           std::to_string(points_.size()) + ".");
  }
  if (point == 0) return;
  const Point& chosen = points_[point - 1];
  const std::span blocks(view.blocks, view.block_count);
  for (const spw_block& ranked : std::span(ranking_).first(chosen.blocks)) {
    const auto found = std::ranges::find_if(blocks, [&](const spw_block& block) {
      return block.layer == ranked.layer && block.kind == ranked.kind;
    });
    if (found == blocks.end()) {
      refuse("ranks a block of layer " + std::to_string(ranked.layer) + ", which the model lacks.");
    }
    advice.skipped[found - blocks.begin()] = 1;
  }
  advice.measured = 1;
  advice.perplexity = chosen.perplexity;
  advice.full_perplexity = full_perplexity_;
  advice.kl_divergence = chosen.kl_divergence;
  advice.top_agreement = chosen.top_agreement;
}

}  // namespace skip
