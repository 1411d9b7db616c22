// The CPU time of compiling schemas, and of a mask for each token of a document.
#include <algorithm>
#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>

#include "../program.hpp"
#include "engine/vocabulary_reader.hpp"
#include "grammar/json_schema.hpp"
#include "grammar/matcher.hpp"
#include "memory/drive_queue.hpp"
#include "model/gguf.hpp"
#include "plugin/plugin_loader.hpp"
#include "text/tokenizer.hpp"

namespace spillway::bench {
namespace {

double cpu_milliseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

// In milliseconds, for making a mask and accepting a token.
struct StepTimes {
  double total = 0;
  double slowest = 0;
};

StepTimes follow(Matcher matcher, std::span<const Token> tokens, std::span<uint32_t> mask) {
  StepTimes times;
  for (const Token token : tokens) {
    const double start = cpu_milliseconds();
    matcher.fill_mask(mask);
    if (!mask_allows(mask, token) || !matcher.accept(token)) refuse("a document is not valid.");
    const double took = cpu_milliseconds() - start;
    times = {times.total + took, std::max(times.slowest, took)};
  }
  return times;
}

void measure(const char* model, std::span<char*> files) {
  const PluginLoader plugins;
  DriveQueue storage(plugins.create({{"storage-mmap"}}));
  const Tokenizer tokenizer(read_vocabulary(read_model_files(storage, model).metadata));
  double start = cpu_milliseconds();
  const auto index = index_tokens(tokenizer);
  fmt::print("{} tokens indexed in {:.0f} ms\n\n", tokenizer.size(), cpu_milliseconds() - start);
  fmt::print(
      "| Schema | Tokens | Compiling, ms | Mask, first request | Slowest | Later requests |\n"
      "|---|---|---|---|---|---|\n");
  std::vector<uint32_t> mask(mask_words(tokenizer.size()));
  for (const char* file : files) {
    for (const Json& entry : Json::parse(std::ifstream(file))) {
      const auto tokens = tokenizer.encode(entry.at("document").dump(2), {.add_bos = false});
      start = cpu_milliseconds();
      const Matcher matcher(schema_grammar(entry.at("schema")), index);
      const double compiling = cpu_milliseconds() - start;
      const StepTimes first = follow(matcher, tokens, mask);
      const StepTimes later = follow(matcher, tokens, mask);
      const auto count = static_cast<double>(tokens.size());
      fmt::print("| {} | {} | {:.1f} | {:.3f} | {:.2f} | {:.4f} |\n",
                 entry.at("name").get<std::string>(), tokens.size(), compiling, first.total / count,
                 first.slowest, later.total / count);
    }
  }
}

}  // namespace
}  // namespace spillway::bench

int main(int count, char** words) {
  using namespace spillway::bench;
  return run_program({words, static_cast<size_t>(count)},
                     "usage: bench-grammar MODEL.gguf bench/grammar/cases.json", measure);
}
