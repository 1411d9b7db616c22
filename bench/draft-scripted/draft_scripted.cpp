// Stands in for a trained draft head on random weights. It knows what an earlier run generated, and
// guesses that at a given rate.
#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <sstream>

#include "spillway/draft.h"
#include "spillway/plugin.hpp"

namespace {

class DraftScripted {
 public:
  DraftScripted(spw::Host /*host*/, const spw::Options& options)
      : start_(options.integer("start")),
        depth_(options.integer("depth")),
        rate_(static_cast<float>(options.real("rate"))) {
    if (rate_ <= 0 || rate_ > 1) {
      throw spw::Failure(SPW_BAD_INPUT, "draft-scripted's rate must be above 0 and at most 1.");
    }
    std::istringstream tokens(options.text("tokens"));
    std::mt19937 random(1);
    for (int32_t token = 0; tokens >> token;) {
      const bool right = static_cast<float>(random()) * 0x1p-32F < rate_;
      script_.push_back(right ? token : token ^ 1);
    }
    if (!tokens.eof()) {
      throw spw::Failure(SPW_BAD_INPUT, "draft-scripted's tokens must be numbers between spaces.");
    }
  }

  size_t propose(size_t length, std::span<spw_guess> guesses) const {
    if (length < start_ || length - start_ >= script_.size()) return 0;
    const auto rest = std::span(script_).subspan(length - start_);
    const size_t count = std::min({rest.size(), guesses.size(), depth_});
    for (size_t i = 0; i < count; ++i) guesses[i] = {rest[i], static_cast<int32_t>(i) - 1, rate_};
    return count;
  }

 private:
  size_t start_;
  size_t depth_;
  float rate_;
  std::vector<int32_t> script_;
};

constexpr spw_draft scripted_table{
    sizeof(spw_draft),
    [](void* self, const int32_t* /*history*/, size_t length, spw_guess* guesses, size_t capacity,
       size_t* count, spw_error* /*error*/) -> spw_status {
      *count = static_cast<DraftScripted*>(self)->propose(length, {guesses, capacity});
      return SPW_OK;
    }};

constexpr std::array scripted_options{
    spw_option{"tokens", SPW_OPTION_TEXT, "", "What will be generated, as numbers between spaces"},
    spw_option{"start", SPW_OPTION_INTEGER, "0", "The length of the prompt"},
    spw_option{"rate", SPW_OPTION_REAL, "1", "The share of the tokens that are guessed right"},
    spw_option{"depth", SPW_OPTION_INTEGER, "3", "The most guesses in a row"}};

}  // namespace

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<DraftScripted>(
      "draft-scripted", "Guesses a known text at a given rate, for benchmarks", scripted_options,
      [](const char* id) -> const void* {
        return std::strcmp(id, SPW_DRAFT_INTERFACE) == 0 ? &scripted_table : nullptr;
      });
  return &plugin;
}
