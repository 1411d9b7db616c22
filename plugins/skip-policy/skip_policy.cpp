#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "profile.hpp"
#include "similarity.hpp"
#include "spillway/plugin.hpp"

namespace {

constexpr double usual_budget = 10;

constexpr std::array skip_options{
    spw_option{"threshold", SPW_OPTION_REAL, "1",
               "Skip layers whose output has a cosine similarity to their input above this"},
    spw_option{"layers", SPW_OPTION_INTEGER, "0", "Skip this many layers, the most similar first"},
    spw_option{"profile", SPW_OPTION_PATH, "", "Skip as this file of `spillway calibrate` ranks"},
    spw_option{"budget", SPW_OPTION_REAL, "10",
               "With a profile: the percentage by which perplexity may rise"},
    spw_option{"point", SPW_OPTION_INTEGER, "0",
               "With a profile: the row of its table to take; 0 goes by the budget"}};

void require(bool holds, const std::string& rule) {
  if (!holds) throw spw::Failure(SPW_BAD_INPUT, "skip-policy" + rule + ".");
}

class SkipPolicy {
 public:
  SkipPolicy(spw::Host host, const spw::Options& options)
      : host_(host),
        threshold_(options.real("threshold")),
        layers_(options.integer("layers")),
        budget_(options.real("budget")),
        point_(options.integer("point")) {
    const std::string path = options.text("profile");
    require(threshold_ >= 0 && threshold_ <= 1,
            "'s threshold is a cosine similarity from 0 to 1, such as 0.98");
    require(budget_ >= 0, "'s budget is a percentage of 0 or more");
    const std::array rules{by_threshold(), layers_ > 0, !path.empty()};
    require(std::ranges::count(rules, true) <= 1,
            " takes only one of threshold, layers and profile");
    require(!path.empty() || (point_ == 0 && budget_ == usual_budget),
            "'s budget and point need a profile, which `spillway calibrate` writes");
    require(point_ == 0 || budget_ == usual_budget, " takes a budget or a point, not both");
    if (!path.empty()) profile_.emplace(path);
  }

  void choose(const spw_skip_view& view, spw_skip_advice& advice) const {
    if (by_threshold()) skip::skip_layers_above(threshold_, view, advice);
    if (layers_ > 0) skip::skip_most_similar(layers_, view, advice);
    if (!profile_) return;
    const size_t point = point_ > 0 ? point_ : profile_->point_within(budget_);
    profile_->advise(point, view, advice);
    if (point == 0) host_.log(SPW_LOG_INFO, "no point of the profile is within the budget.");
  }

 private:
  // As in ntransformer, 0 turns the rule off.
  bool by_threshold() const { return threshold_ > 0 && threshold_ < 1; }

  spw::Host host_;
  double threshold_;
  uint64_t layers_;
  double budget_;
  uint64_t point_;
  std::optional<skip::Profile> profile_;
};

constexpr spw_skip skip_table{
    sizeof(spw_skip),
    [](void* self, const spw_skip_view* view, spw_skip_advice* advice, spw_error* error) {
      return spw::guard(error, [&] { static_cast<SkipPolicy*>(self)->choose(*view, *advice); });
    }};

}  // namespace

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<SkipPolicy>(
      "skip-policy", "Leaves out layers by similarity, or blocks by a measured profile",
      skip_options, [](const char* id) -> const void* {
        return std::strcmp(id, SPW_SKIP_INTERFACE) == 0 ? &skip_table : nullptr;
      });
  return &plugin;
}
