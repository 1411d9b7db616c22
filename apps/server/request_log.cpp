#include "server/request_log.hpp"

#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "base/units.hpp"
#include "server/page.hpp"

namespace spillway {
namespace {

double seconds_between(uint64_t start_ns, uint64_t end_ns) {
  return static_cast<double>(end_ns - start_ns) / 1e9;
}

std::string speed(uint64_t tokens, double seconds) {
  return fmt::format("{:.2f} s, {:.1f} tokens/s", seconds, static_cast<double>(tokens) / seconds);
}

std::string describe_reuse(const Timings& timings) {
  if (timings.cached_tokens == 0) return "0 cached";
  const TierTokens& from = timings.cached_from;
  return fmt::format("{} cached: {} VRAM, {} RAM, {} drive", timings.cached_tokens,
                     from[Tier::device], from[Tier::ram], from[Tier::storage]);
}

// Of a request that did not finish, the reuse is unknown, and so is the speed of its prefill.
std::string describe(const Timings& timings, bool finished) {
  std::string text = fmt::format(": {} prompt tokens", timings.prompt_tokens);
  if (finished && timings.prefill_seconds) {
    text +=
        fmt::format(" ({}) in {}", describe_reuse(timings),
                    speed(timings.prompt_tokens - timings.cached_tokens, *timings.prefill_seconds));
  }
  text += fmt::format("; {} generated", timings.generated_tokens);
  if (timings.decode_tokens > 0)
    text += " in " + speed(timings.decode_tokens, timings.decode_seconds);
  return text;
}

}  // namespace

Timings::Timings(const Query& query) : samples_(query.samples), start_ns_(now_ns()) {
  for (size_t choice = 0; choice < query.choices.size(); choice += samples_) {
    prompt_tokens += query.choices[choice].prompt.size();
  }
}

void Timings::add(size_t choice, const Output& output, uint64_t made_ns) {
  if (!prefill_seconds) {
    prefill_seconds = seconds_between(start_ns_, made_ns);
    first_ns_ = made_ns;
  }
  generated_tokens += output.tokens.size();
  if (made_ns > first_ns_ && !output.tokens.empty()) {
    decode_tokens += output.tokens.size();
    decode_seconds = seconds_between(first_ns_, made_ns);
  }
  if (output.ending && choice % samples_ == 0) {
    cached_tokens += output.ending->cached_tokens;
    cached_from += output.ending->cached_from;
  }
}

std::string Timings::json() const {
  const auto rate = [](uint64_t tokens, double seconds) {
    return seconds > 0 ? static_cast<double>(tokens) / seconds : 0;
  };
  const uint64_t computed = prompt_tokens - cached_tokens;
  return json_text({{"cache_n", cached_tokens},
                    {"prompt_n", computed},
                    {"prompt_ms", prefill_seconds.value_or(0) * 1000},
                    {"prompt_per_second", rate(computed, prefill_seconds.value_or(0))},
                    {"predicted_n", generated_tokens},
                    {"predicted_ms", decode_seconds * 1000},
                    {"predicted_per_second", rate(decode_tokens, decode_seconds)}});
}

void log_request(const RequestRecord& record) {
  std::string line = record.peer;
  if (record.key) line += fmt::format(" key {}", *record.key + 1);
  line += fmt::format(" {:.16} {:.64} {}", record.method, record.path, record.status);
  if (!record.error_code.empty()) line += " " + record.error_code;
  if (record.timings) line += describe(*record.timings, record.status == 200);
  // Monitors and the page ask for these every few seconds.
  const bool polled = record.path == "/metrics" || record.path == "/status";
  const bool routine =
      record.path == "/health" ||
      ((polled || page_file_at(record.path) != nullptr) && record.status / 100 != 4);
  log_message(routine ? SPW_LOG_DEBUG : SPW_LOG_INFO, line);
}

}  // namespace spillway
