#include "model/synth.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <fstream>
#include <future>

#include "base/error.hpp"
#include "base/machine.hpp"
#include "base/units.hpp"
#include "model/gguf_format.hpp"
#include "model/synth/blueprint.hpp"
#include "model/synth/output_file.hpp"
#include "model/synth/random_weights.hpp"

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
};

std::vector<RowRun> cut_into_runs(const Blueprint& blueprint, uint64_t seed) {
  std::vector<RowRun> runs;
  for (size_t i = 0; i < blueprint.tensors.size(); ++i) {
    const Tensor& tensor = blueprint.tensors[i];
    const uint64_t most_rows = spw::divide_up(MiB, tensor.row_bytes);  // stays in a core's cache
    for (uint64_t row = 0; row < tensor.rows; row += most_rows) {
      runs.push_back({&tensor, i, blueprint.spreads[i], row, std::min(most_rows, tensor.rows - row),
                      derive_seed(seed, runs.size())});
    }
  }
  return runs;
}

void skew_router(const SynthRequest& request, const RowRun& run, std::span<float> weights) {
  const Tensor& tensor = *run.tensor;
  const std::vector<float> gains =
      router_gains(tensor.rows, request.skew, derive_seed(request.seed, ~run.tensor_index));
  for (size_t i = 0; i < weights.size(); ++i)
    weights[i] *= gains[run.first_row + i / tensor.columns];
}

void fill_run(const SynthRequest& request, const Blueprint& blueprint, const RowRun& run,
              std::span<std::byte> out) {
  const Tensor& tensor = *run.tensor;
  if (tensor.name == "rope_freqs.weight") {
    std::memcpy(out.data(), blueprint.rotary_divisors.data(), out.size());
    return;
  }
  fill_random_weights(tensor.type, run.spread.deviation, run.seed, out);
  const std::span floats(reinterpret_cast<float*>(out.data()), out.size() / sizeof(float));
  if (run.spread.mean != 0) {
    for (float& number : floats) number += run.spread.mean;
  }
  if (tensor.name.ends_with("ffn_gate_inp.weight")) skew_router(request, run, floats);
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
    if (std::filesystem::is_empty(path, ignored) || start.find(synth_mark) != std::string::npos)
      return;
  }
  refuse("{} exists and is not a synthetic model. Remove it or choose another name.",
         path.string());
}

}  // namespace

uint64_t synthesize(const SynthRequest& request, const std::filesystem::path& path) {
  Blueprint blueprint = draw_blueprint(request);
  const std::string header = write_gguf_header(blueprint.metadata, blueprint.tensors);
  const Tensor& last = blueprint.tensors.back();
  const uint64_t total = spw::round_up(last.offset + last.bytes(), gguf_default_alignment);
  check_replaceable(path);
  OutputFile file(path, total);
  file.write(0, std::as_bytes(std::span(header)));

  const std::vector<RowRun> runs = cut_into_runs(blueprint, request.seed);
  const size_t threads =
      std::min<size_t>(request.threads != 0 ? request.threads : usable_cores(), runs.size());
  // Threads take runs far apart, so that they seldom wait for the same page table.
  const size_t lane = spw::divide_up(runs.size(), threads);
  std::atomic<size_t> next = 0;
  std::atomic<uint64_t> done = header.size();
  const auto work = [&](bool reports) {
    try {
      std::vector<std::byte> buffer;
      for (size_t turn = next++; turn < lane * threads; turn = next++) {
        const size_t index = turn % threads * lane + turn / threads;
        if (index >= runs.size()) continue;
        const RowRun& run = runs[index];
        buffer.resize(run.rows * run.tensor->row_bytes);
        fill_run(request, blueprint, run, buffer);
        file.write(run.tensor->offset + run.first_row * run.tensor->row_bytes, buffer);
        done += buffer.size();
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
