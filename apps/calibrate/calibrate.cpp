#include "calibrate/calibrate.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "calibrate/ranking.hpp"
#include "engine/scoring.hpp"
#include "engine/skipping.hpp"

namespace spillway::calibrate {

namespace {

using Chunks = std::vector<std::vector<Token>>;

// Holds the model, with some blocks skipped, against the whole model on one text.
class Judge {
 public:
  Judge(Engine& engine, Chunks chunks) : engine_(engine), chunks_(std::move(chunks)) {
    QualityMeter meter;
    score_chunks(engine_, chunks_, [&](std::span<const float> logits, Token next) {
      meter.add(expected_.emplace_back(logits), logits, next);
    });
    whole_ = meter.quality();
    if (!whole_.finite()) fail("the model gave a token of the text no chance at all.");
  }

  const Quality& whole() const { return whole_; }
  Quality without(const std::vector<bool>& skipped) const {
    QualityMeter meter;
    const auto visit = [&](std::span<const float> logits, Token next) {
      meter.add(expected_[meter.count()], logits, next);
    };
    score_chunks(engine_, chunks_, visit, skipped);
    return meter.quality();
  }

 private:
  Engine& engine_;
  Chunks chunks_;
  std::vector<Expectation> expected_;
  Quality whole_;
};

struct Texts {
  Chunks ranking;
  Chunks test;
};

// The test takes the first chunks, as `perplexity --chunks` does. The ranking samples the rest.
Texts split_text(Chunks chunks, const Settings& settings) {
  if (chunks.size() < 2) {
    refuse(
        "the text fills one chunk of {} tokens, and calibration needs one to rank with and one to "
        "test on. Use a longer text or a lower -c.",
        settings.context);
  }
  const size_t ranking =
      std::min<size_t>(settings.ranking_chunks,
                       std::max(chunks.size() / 2, less(chunks.size(), settings.test_chunks)));
  const size_t test = std::min<size_t>(settings.test_chunks, chunks.size() - ranking);
  if (ranking < settings.ranking_chunks || test < settings.test_chunks) {
    warn("the text has only {} chunks: {} to rank with and {} to test on.", chunks.size(), ranking,
         test);
  }
  Texts texts;
  for (size_t i = 0; i < ranking; ++i) {
    texts.ranking.push_back(chunks[test + (2 * i + 1) * (chunks.size() - test) / (2 * ranking)]);
  }
  chunks.resize(test);
  texts.test = std::move(chunks);
  return texts;
}

// Of decoding, early in a sequence, were the model planned without those blocks.
double predicted_speed(Engine& engine, std::vector<bool> skipped) {
  return 1 / engine.forecast(1, SPW_PAGE_SLOTS, {.skipped = std::move(skipped)}).seconds;
}

class Reminder {
 public:
  bool due() {
    if (seconds_since(told_ns_) < 10) return false;
    told_ns_ = now_ns();
    return true;
  }

 private:
  uint64_t told_ns_ = now_ns();
};

std::string rough_time(double seconds) {
  return seconds < 120 ? fmt::format("{:.0f} s", std::ceil(seconds))
                       : fmt::format("{:.0f} minutes", seconds / 60);
}

// A layer's feed-forward block often undoes part of what its attention adds, so the two together
// can be cheaper to lose than either alone.
std::vector<Choice> whole_layers(const Model& model) {
  std::vector<Choice> pairs;
  for (size_t i = 1; i < model.blocks.size(); ++i) {
    if (model.blocks[i - 1].layer == model.blocks[i].layer) pairs.push_back({i - 1, i});
  }
  return pairs;
}

std::vector<Choice> rank(Engine& engine, const Texts& texts, std::span<const uint64_t> bytes,
                         uint64_t wanted_bytes, const Settings& settings) {
  const uint64_t start_ns = now_ns();
  const Judge judge(engine, texts.ranking);
  const std::vector<Choice> pairs = whole_layers(engine.model());
  const auto choices =
      static_cast<size_t>(static_cast<double>(bytes.size()) * settings.most_percent / 100);
  const size_t trials = bytes.size() + pairs.size() +
                        std::min<size_t>(settings.trials_per_choice, bytes.size()) * choices;
  const size_t chunks = trials * texts.ranking.size() + (settings.points + 1) * texts.test.size();
  inform("calibrating takes about {} trials and {} tokens in all, or {} here.", trials,
         chunks * settings.context,
         rough_time(seconds_since(start_ns) * static_cast<double>(chunks) /
                    static_cast<double>(texts.ranking.size())));

  Reminder reminder;
  size_t done = 0;
  const Damage damage = [&](const std::vector<bool>& skipped) {
    ++done;
    if (reminder.due()) inform("ranking: trial {} of about {}", done, std::max(done, trials));
    // The budget is in perplexity, and the divergence steadies its noise on a short text.
    const Quality quality = judge.without(skipped);
    return (quality.kl_divergence + std::log(quality.perplexity / judge.whole().perplexity)) / 2;
  };
  return rank_blocks(bytes, wanted_bytes, damage, settings.trials_per_choice, pairs);
}

}  // namespace

Profile measure_profile(Engine& engine, std::string_view text, const Settings& settings) {
  const Texts texts =
      split_text(cut_into_chunks(engine.tokenizer(), text, settings.context, UINT64_MAX), settings);
  const Model& model = engine.model();
  const std::vector<uint64_t> bytes = bytes_of_blocks(model);
  Profile profile{.model = model.name,
                  .fingerprint = fingerprint(engine),
                  .block_bytes = std::reduce(bytes.begin(), bytes.end()),
                  .context = settings.context,
                  .ranking_chunks = texts.ranking.size(),
                  .test_chunks = texts.test.size()};
  const auto wanted_bytes = std::max<uint64_t>(
      std::llround(static_cast<double>(profile.block_bytes) * settings.most_percent / 100), 1);
  engine.load();
  const std::vector<Choice> ranking = rank(engine, texts, bytes, wanted_bytes, settings);

  Reminder reminder;
  const Judge judge(engine, texts.test);
  std::vector<bool> skipped(bytes.size());
  profile.whole = {0, 0, predicted_speed(engine, skipped), judge.whole()};
  uint64_t saved = 0;
  const auto steps_taken = [&] { return saved * settings.points / wanted_bytes; };
  for (const Choice& choice : ranking) {
    if (reminder.due()) inform("testing: {} of {} points", profile.points.size(), settings.points);
    const uint64_t steps_before = steps_taken();
    for (const size_t index : choice) {
      const Block& block = model.blocks[index];
      profile.ranking.push_back({block.layer, block.kind == Block::Kind::attention});
      skipped[index] = true;
      saved += bytes[index];
    }
    if (steps_taken() == steps_before && choice != ranking.back()) continue;
    const Quality quality = judge.without(skipped);
    if (!quality.finite()) break;
    profile.points.push_back(
        {profile.ranking.size(), saved, predicted_speed(engine, skipped), quality});
  }
  return profile;
}

}  // namespace spillway::calibrate
