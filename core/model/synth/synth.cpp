#include "model/synth.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <fstream>
#include <future>
#include <numeric>

#include "base/error.hpp"
#include "base/machine.hpp"
#include "base/units.hpp"
#include "model/gguf_format.hpp"
#include "model/synth/blueprint.hpp"
#include "model/synth/output_file.hpp"
#include "model/synth/random_weights.hpp"
#include "spillway/folded_file.hpp"
#include "spillway/formats.hpp"

namespace spillway {

namespace {

// Rows that one thread makes and writes. The seed depends only on which rows they are.
struct RowRun {
  const Tensor* tensor;
  uint64_t tensor_index;
  Spread spread;
  uint64_t first_row;
  uint64_t rows;
  uint64_t seed;

  uint64_t offset() const { return tensor->offset + first_row * tensor->row_bytes; }
  uint64_t bytes() const { return rows * tensor->row_bytes; }
};

// Any run of whole blocks is as good as another, so a period need not be whole rows or experts.
spw::Folds fold_large_tensors(const Blueprint& blueprint, uint64_t fold_bytes,
                              const std::string& path, uint64_t whole_bytes) {
  if (fold_bytes == 0) return spw::Folds(whole_bytes);
  std::vector<spw::Fold> folds;
  for (const Tensor& tensor : blueprint.tensors) {
    if (!tensor.name.ends_with("_exps.weight") && !tensor.name.starts_with(ngram_table_stem))
      continue;
    const uint64_t unit = std::lcm(spw::format_info(tensor.type).block_bytes, page_bytes);
    const uint64_t period = spw::round_up(std::min(fold_bytes, tensor.bytes()), unit);
    const uint64_t start = spw::round_up(tensor.offset, page_bytes) + period;
    const uint64_t end = (tensor.offset + tensor.bytes()) / page_bytes * page_bytes;
    if (start < end) folds.push_back({start, end - start, period});
  }
  return {path, whole_bytes, std::move(folds)};
}

// Calls `use(skipped, count, stored_offset)` for each stored part of a range of the whole file.
template <class Use>
void for_each_stored(const spw::Folds& folds, uint64_t offset, uint64_t bytes, const Use& use) {
  for (uint64_t done = 0; done < bytes;) {
    const spw::Folds::Place place = folds.place_of(offset + done);
    const uint64_t count = std::min(place.bytes, bytes - done);
    if (!place.repeated) use(done, count, place.offset);
    done += count;
  }
}

// Without those of which nothing is stored.
std::vector<RowRun> cut_into_runs(const Blueprint& blueprint, const spw::Folds& folds,
                                  uint64_t seed) {
  std::vector<RowRun> runs;
  uint64_t count = 0;
  for (size_t i = 0; i < blueprint.tensors.size(); ++i) {
    const Tensor& tensor = blueprint.tensors[i];
    const uint64_t most_rows = spw::divide_up(MiB, tensor.row_bytes);  // stays in a core's cache
    for (uint64_t row = 0; row < tensor.rows; row += most_rows) {
      const RowRun run{&tensor,
                       i,
                       blueprint.spreads[i],
                       row,
                       std::min(most_rows, tensor.rows - row),
                       derive_seed(seed, count++)};
      bool stored = false;
      for_each_stored(folds, run.offset(), run.bytes(), [&](auto...) { stored = true; });
      if (stored) runs.push_back(run);
    }
  }
  return runs;
}

void skew_router(const SynthRequest& request, const RowRun& run, std::span<std::byte> weights) {
  const Tensor& tensor = *run.tensor;
  const std::vector<float> gains =
      router_gains(tensor.rows, request.skew, derive_seed(request.seed, ~run.tensor_index));
  for (uint64_t row = 0; row < run.rows; ++row) {
    scale_weights(tensor.type, gains[run.first_row + row],
                  weights.subspan(row * tensor.row_bytes, tensor.row_bytes));
  }
}

void fill_run(const SynthRequest& request, const Blueprint& blueprint, const RowRun& run,
              std::span<std::byte> out) {
  const Tensor& tensor = *run.tensor;
  if (tensor.name == "rope_freqs.weight") {
    std::memcpy(out.data(), blueprint.rotary_divisors.data(), out.size());
    return;
  }
  if (tensor.name.ends_with(choice_table_name)) {
    return fill_random_choices(blueprint.experts, tensor.columns, run.seed,
                               {reinterpret_cast<int32_t*>(out.data()), run.rows * tensor.columns});
  }
  fill_random_weights(tensor.type, run.spread.deviation, run.seed, out);
  const std::span floats(reinterpret_cast<float*>(out.data()), out.size() / sizeof(float));
  if (run.spread.mean != 0) {
    for (float& number : floats) number += run.spread.mean;
  }
  if (tensor.name.ends_with("ffn_gate_inp.weight")) skew_router(request, run, out);
  // With a logit of 0 the end token is never the likeliest, so a greedy run goes its full length.
  if (tensor.name == blueprint.output_name && run.first_row == 0) {
    std::ranges::fill(out.subspan(synth_end_token * tensor.row_bytes, tensor.row_bytes),
                      std::byte{});
  }
}

void check_replaceable(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!path.has_filename()) refuse("\"{}\" is not a file's name. Name a file.", path.string());
  if (!std::filesystem::exists(path, ignored)) return;
  if (std::filesystem::is_regular_file(path, ignored)) {
    std::string start(512, '\0');
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
    if (std::filesystem::is_empty(path, ignored) || start.starts_with(spw::folded_mark) ||
        start.find(synth_mark) != std::string::npos) {
      return;
    }
  }
  refuse("{} exists and is not a synthetic model. Remove it or choose another name.",
         path.string());
}

}  // namespace

uint64_t synthesize(const SynthRequest& request, const std::filesystem::path& path) {
  Blueprint blueprint = draw_blueprint(request);
  const std::string header = write_gguf_header(blueprint.metadata, blueprint.tensors);
  const Tensor& last = blueprint.tensors.back();
  const spw::Folds folds =
      fold_large_tensors(blueprint, request.fold_bytes, path,
                         spw::round_up(last.offset + last.bytes(), gguf_default_alignment));
  const uint64_t total = folds.stored_bytes();
  check_replaceable(path);
  OutputFile file(path, total);
  const std::string start = folds.table() + header;
  file.write(0, std::as_bytes(std::span(start)));

  const std::vector<RowRun> runs = cut_into_runs(blueprint, folds, request.seed);
  const size_t threads =
      std::min<size_t>(request.threads != 0 ? request.threads : usable_cores(), runs.size());
  // Threads take runs far apart, so that they seldom wait for the same page table.
  const size_t lane = spw::divide_up(runs.size(), threads);
  std::atomic<size_t> next = 0;
  std::atomic<uint64_t> done = start.size();
  const auto work = [&](bool reports) {
    try {
      std::vector<std::byte> buffer;
      for (size_t turn = next++; turn < lane * threads; turn = next++) {
        const size_t index = turn % threads * lane + turn / threads;
        if (index >= runs.size()) continue;
        const RowRun& run = runs[index];
        buffer.resize(run.bytes());
        fill_run(request, blueprint, run, buffer);
        for_each_stored(folds, run.offset(), run.bytes(),
                        [&](uint64_t skipped, uint64_t count, uint64_t offset) {
                          file.write(offset, std::span(buffer).subspan(skipped, count));
                          done += count;
                        });
        if (reports && request.progress) request.progress(done, total);
      }
    } catch (...) {
      next = lane * threads;
      throw;
    }
  };
  std::vector<std::future<void>> others(threads - 1);
  for (auto& other : others) other = std::async(std::launch::async, work, false);
  work(true);
  for (auto& other : others) other.get();
  if (request.progress) request.progress(total, total);
  file.commit();
  return total;
}

}  // namespace spillway
