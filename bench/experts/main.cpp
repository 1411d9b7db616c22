// Times the CPU's turns at experts as decoding asks for them: short calls with pauses between them,
// each on weights that no cache holds.
#include <algorithm>
#include <numeric>
#include <sstream>

#include "../program.hpp"
#include "base/error.hpp"
#include "base/units.hpp"
#include "model/synth/random_weights.hpp"
#include "plugin/kernel_set.hpp"
#include "plugin/pages.hpp"
#include "plugin/plugin_loader.hpp"
#include "spillway/formats.hpp"
#include "spillway/operations.hpp"

namespace spillway::bench {
namespace {

constexpr const char* usage =
    "Usage: bench-experts THREADS[,OPTION=VALUE...] CASE...\n"
    "A case is FORMAT,HIDDEN,INNER,EXPERTS,TOKENS, where every token takes every expert.\n"
    "FORMAT may be two, as in IQ2_XS/IQ3_XXS: that of gate and up, and that of down.\n"
    "For example: bench-experts 16 Q8_0,2048,768,1,1 MXFP4,2880,2880,2,4";

constexpr uint64_t store_bytes = GiB;
constexpr uint64_t pause_ns = 200'000;
constexpr uint64_t case_ns = 100'000'000;

struct ExpertCase {
  int32_t type = SPW_TYPE_ABSENT;
  int32_t down_type = SPW_TYPE_ABSENT;
  uint64_t hidden = 0, inner = 0, experts = 0, tokens = 0;
};

ExpertCase parse_case(const std::string& text) {
  std::string spaced = text;
  std::ranges::replace(spaced, ',', ' ');
  std::istringstream fields(spaced);
  std::string format;
  ExpertCase shape;
  fields >> format >> shape.hidden >> shape.inner >> shape.experts >> shape.tokens;
  const size_t slash = format.find('/');
  spw::Formats::for_each([&]<class Block>(const Block&) {
    if (format.substr(0, slash) == Block::name) shape.type = Block::type;
    if (format.substr(slash == std::string::npos ? 0 : slash + 1) == Block::name) {
      shape.down_type = Block::type;
    }
  });
  const auto [least, most] = std::minmax({shape.hidden, shape.inner, shape.experts, shape.tokens});
  if (!fields.eof() || shape.type == SPW_TYPE_ABSENT || shape.down_type == SPW_TYPE_ABSENT ||
      least == 0 || most > 1 << 16) {
    refuse("\"{}\" is not a case.\n{}", text, usage);
  }
  return shape;
}

// Hands out matrices of random weights, in turn from a store far larger than the caches.
class WeightStore {
 public:
  void fill(int32_t type) {
    if (std::exchange(type_, type) == type) return;
    block_bytes_ = spw::format_info(type).block_bytes;
    const uint64_t sample = 4096 * block_bytes_;
    fill_random_weights(type, 0.02F, 1, {pages_.data(), sample});
    for (uint64_t at = sample; at < store_bytes; at += sample) {
      std::copy_n(pages_.data(), std::min(sample, store_bytes - at), pages_.data() + at);
    }
    next_ = 0;
  }

  std::byte* take(uint64_t bytes) {
    if (bytes > store_bytes) refuse("A matrix of {} is too large.", binary_size(bytes));
    if (next_ + bytes > store_bytes) next_ = 0;
    return pages_.data() + std::exchange(next_, spw::round_up(next_ + bytes, 64 * block_bytes_));
  }

 private:
  Pages pages_{store_bytes};
  int32_t type_ = SPW_TYPE_ABSENT;
  uint64_t block_bytes_ = 0;
  uint64_t next_ = 0;
};

void time_case(KernelSet& kernels, WeightStore& store, WeightStore& down_store,
               const std::string& name) {
  const auto [type, down_type, hidden, inner, experts, tokens] = parse_case(name);
  const spw_operand gate{nullptr, inner, hidden, spw::format_info(type).row_bytes(hidden), type};
  const spw_operand down{nullptr, hidden, inner, spw::format_info(down_type).row_bytes(inner),
                         down_type};
  std::vector<float> in(tokens * hidden);
  std::vector<float> out(tokens * experts * hidden);
  std::vector<int32_t> choices(tokens * experts);
  std::vector<std::byte*> table(3 * experts);
  const spw::Operation operation{SPW_EXPERTS,
                                 {spw::floats(out.data(), tokens * experts, hidden),
                                  spw::floats(in.data(), tokens, hidden),
                                  spw::floats(in.data(), 1, hidden),
                                  spw::integers(choices.data(), tokens, experts),
                                  {table.data(), experts, 3, 3 * sizeof(void*), SPW_TYPE_ADDRESS},
                                  gate,
                                  gate,
                                  down}};
  const spw_operation view = operation.view();
  kernels.check(view);
  const Pages scratch(kernels.scratch_bytes(view));
  fill_random_weights(SPW_TYPE_F32, 1, 2, std::as_writable_bytes(std::span(in)));
  for (size_t i = 0; i < choices.size(); ++i) choices[i] = static_cast<int32_t>(i % experts);
  store.fill(type);
  down_store.fill(down_type);

  std::vector<double> times_us;
  for (const uint64_t end = now_ns() + case_ns; times_us.size() < 5 || now_ns() < end;) {
    for (size_t i = 0; i < table.size(); ++i) {
      table[i] =
          i % 3 == 2 ? down_store.take(hidden * down.stride) : store.take(inner * gate.stride);
    }
    const uint64_t start = now_ns();
    kernels.run({&view, 1}, {scratch.data(), scratch.size()});
    kernels.finish(SPW_QUEUE_COMPUTE);
    const uint64_t stop = now_ns();
    times_us.push_back(static_cast<double>(stop - start) / 1e3);
    while (now_ns() < stop + pause_ns) {
    }
  }
  times_us.erase(times_us.begin());
  std::ranges::sort(times_us);
  const double median = times_us[times_us.size() / 2];
  fmt::print("{:<32}{:>12.1f}{:>12.1f}{:>8.1f}\n", name, median,
             std::reduce(times_us.begin(), times_us.end()) / times_us.size(),
             experts * (2 * inner * gate.stride + hidden * down.stride) / median / 1e3);
}

void time_cases(const std::string& threads, std::span<char*> cases) {
  Subject subject(threads);
  subject.options["threads"] = subject.word;
  const PluginLoader host;
  KernelSet kernels(host.create(choose_plugin("kernels-cpu", subject.options)));
  fmt::print("{:<32}{:>12}{:>12}{:>8}\n", kernels.describe().name, "median us", "mean us", "GB/s");
  WeightStore store;
  WeightStore down_store;
  for (const char* name : cases) time_case(kernels, store, down_store, name);
}

}  // namespace
}  // namespace spillway::bench

int main(int count, char** words) {
  using namespace spillway::bench;
  return run_program({words, words + count}, usage, time_cases);
}
