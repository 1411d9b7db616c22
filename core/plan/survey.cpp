#include "plan/survey.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/machine.hpp"
#include "base/units.hpp"
#include "base/user_cache.hpp"
#include "memory/sequential_reader.hpp"
#include "spillway/formats.hpp"
#include "spillway/operations.hpp"

namespace spillway {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Bandwidths, device, device_flops, link, cpu, cpu_flops,
                                   link_shared, cpu_shared)

namespace {

#ifdef __SANITIZE_THREAD__
// The sanitizer keeps four bytes beside each one touched, which no budget counts.
constexpr uint64_t full_sample_bytes = 64 * MiB;
#else
// Far larger than the last-level caches of GPUs and desktop CPUs.
constexpr uint64_t full_sample_bytes = GiB;
#endif
constexpr const char* file_name = "roads.json";
// What was measured on a busy machine, or before an upgrade, does not last.
constexpr double most_age_seconds = 24 * 3600;
constexpr uint64_t sample_columns = 8192;
constexpr uint64_t sample_row_bytes = sample_columns / spw::Q4_K::weights * sizeof(spw::Q4_K);
constexpr double trial_seconds = 0.05;
constexpr int most_link_trials = 8;
// Decoding hangs on this trial. A short one misses the rare stalls that hold up all of the threads.
constexpr double shared_trial_seconds = 0.18;
// For about this long the CPU rests between its shares, while the device does the rest of a layer.
constexpr double rest_seconds = 300e-6;

// `bytes` of Q4_K weights times `tokens` tokens, with buffers of its own. Each run takes the next
// `bytes` of the weights.
class SampleProduct {
 public:
  SampleProduct(KernelSet& kernels, std::span<std::byte> weights, uint64_t bytes, uint64_t tokens)
      : kernels_(kernels),
        weights_(weights),
        rows_(whole_rows(bytes)),
        tokens_(tokens),
        memory_(kernels, GiB) {
    const uint64_t types = uint64_t{1} << SPW_TYPE_Q4_K;
    const spw_attribute mask{"weight_types", static_cast<double>(types)};
    const uint64_t in_bytes = tokens * sample_columns * sizeof(float);
    const uint64_t out_bytes = spw::round_up(tokens * rows_ * sizeof(float), device_alignment);
    std::byte* const in = memory_.data();
    const spw_operand packed{in + in_bytes + out_bytes, tokens, sample_columns, 0, SPW_TYPE_PACKED};
    pack_ = {SPW_PACK, {packed, spw::floats(in, tokens, sample_columns)}, {mask}};
    project_ = {SPW_PROJECT,
                {spw::floats(in + in_bytes, tokens, rows_),
                 packed,
                 {weights.data(), rows_, sample_columns, sample_row_bytes, SPW_TYPE_Q4_K}},
                {mask}};
    const uint64_t used = spw::round_up(
        in_bytes + out_bytes + kernels.packed_bytes(tokens, sample_columns, types), page_bytes);
    scratch_ = {in + used, std::max(kernels.scratch_bytes(pack_.view()),
                                    kernels.scratch_bytes(project_.view()))};
    memory_.resize(used + scratch_.size());
    // Any finite numbers will do, and the weights' bytes are some.
    kernels.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_WITHIN_DEVICE, in, weights.data(),
                                              sample_columns * sizeof(float), tokens,
                                              sample_columns * sizeof(float), 0));
  }

  void run() {
    const uint64_t step = rows_ * sample_row_bytes;
    project_.operands[SPW_PROJECT_WEIGHTS].data =
        &weights_[runs_++ % (weights_.size() / step) * step];
    const std::array operations{pack_.view(), project_.view()};
    kernels_.run(operations, scratch_);
  }
  double bytes() const { return static_cast<double>(rows_ * sample_row_bytes); }
  double flops() const { return static_cast<double>(2 * rows_ * sample_columns * tokens_); }

  double runs_per_second() {
    run();
    kernels_.finish(SPW_QUEUE_COMPUTE);
    const uint64_t start_ns = now_ns();
    int runs = 0;
    for (int batch = 1; seconds_since(start_ns) < trial_seconds / 2; batch *= 2) {
      for (int i = 0; i < batch; ++i, ++runs) run();
      kernels_.finish(SPW_QUEUE_COMPUTE);
    }
    return runs / seconds_since(start_ns);
  }

  // Counts only the time in the runs, each of which starts from rest.
  double rested_runs_per_second(double seconds) {
    double busy_seconds = 0;
    int runs = 0;
    for (; busy_seconds < seconds; ++runs) {
      for (const uint64_t rest_ns = now_ns(); seconds_since(rest_ns) < rest_seconds;) continue;
      const uint64_t start_ns = now_ns();
      run();
      kernels_.finish(SPW_QUEUE_COMPUTE);
      busy_seconds += seconds_since(start_ns);
    }
    return runs / busy_seconds;
  }

 private:
  // Tensor cores are several times slower on ragged shapes, which tiles do not have.
  static uint64_t whole_rows(uint64_t bytes) {
    const uint64_t rows = bytes / sample_row_bytes;
    return rows >= 256 ? rows / 256 * 256 : rows;
  }

  KernelSet& kernels_;
  std::span<std::byte> weights_;
  uint64_t runs_ = 0;
  uint64_t rows_;
  uint64_t tokens_;
  Region memory_;
  spw::Operation pack_;
  spw::Operation project_;
  std::span<std::byte> scratch_;
};

// Copies of one tile each, from all over `source`, that can be counted while they run.
class SampleCopies {
 public:
  SampleCopies(LinkQueue& link, const Pages& source, std::byte* destination, uint64_t tile_bytes,
               uint64_t count)
      : link_(link), tile_bytes_(tile_bytes), count_(count) {
    for (uint64_t i = 0; i < count; ++i) {
      const std::byte* from = source.data() + i % (source.size() / tile_bytes) * tile_bytes;
      link.copy(std::array{make_copy(SPW_COPY_TO_DEVICE, destination, from, tile_bytes)});
    }
  }

  double rate_so_far() {
    const double seconds = seconds_since(start_ns_);
    return static_cast<double>((count_ - link_.copies().unreached()) * tile_bytes_) / seconds;
  }
  double final_rate() {
    link_.finish();
    return rate_so_far();
  }

 private:
  LinkQueue& link_;
  uint64_t tile_bytes_;
  uint64_t count_;
  uint64_t start_ns_ = now_ns();
};

// A server's cache would hold a good part of the usual sample, and flatter the CPU.
uint64_t ram_sample_bytes(const SurveyGround& ground, uint64_t sample_bytes) {
  const auto cache_bytes = static_cast<uint64_t>(std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), 0L));
  if (ground.cpu == nullptr || sample_bytes < full_sample_bytes) return sample_bytes;
  return std::clamp(std::min(12 * cache_bytes, ground.ram_bytes / 3), sample_bytes,
                    4 * sample_bytes);
}

// With bytes that are finite as weights and as activations.
void fill_sample(const Pages& sample) {
  const uint64_t part = spw::divide_up(sample.size(), usable_cores());
  std::vector<std::jthread> threads;
  for (uint64_t start = 0; start < sample.size(); start += part) {
    threads.emplace_back([&sample, start, part] {
      std::memset(sample.data() + start, 0x25, std::min(part, sample.size() - start));
    });
  }
}

Bandwidths measure(const SurveyGround& ground, uint64_t sample_bytes) {
  KernelSet& device = ground.device.kernels;
  LinkQueue& link = ground.device.link;
  const uint64_t tile_bytes = sample_bytes / 32;
  // About what the CPU gets of one layer, so that waking its threads counts as it will then.
  const uint64_t share_bytes = 4 * tile_bytes;
  Pages sample(ram_sample_bytes(ground, sample_bytes), ground.pages);
  fill_sample(sample);
  sample.pin(device);
  Region resident(device, sample_bytes + page_bytes);
  resident.resize(sample_bytes + page_bytes);
  SampleCopies(link, sample, resident.data(), sample_bytes, 1).final_rate();

  Bandwidths rates;
  const auto copies = [&](uint64_t count) {
    return SampleCopies(link, sample, resident.data(), tile_bytes, count);
  };
  const auto flops = [&](KernelSet& kernels, std::byte* weights, uint64_t tokens) {
    SampleProduct product(kernels, {weights, sample_bytes}, tile_bytes, tokens);
    return product.runs_per_second() * product.flops();
  };
  SampleProduct decoding(device, {resident.data(), sample_bytes},
                         device.is_cpu() ? tile_bytes : sample_bytes, 1);
  rates.device = decoding.runs_per_second() * decoding.bytes();
  rates.device_flops = flops(device, resident.data(),
                             device.is_cpu() ? 16 : 2048 * sample_bytes / full_sample_bytes);
  // An idle GeForce drops its link to PCIe 1, and the work above has only begun to wake it.
  for (int trial = 0; trial < most_link_trials; ++trial) {
    const double before = rates.link;
    rates.link = std::max(before, copies(24).final_rate());
    if (rates.link < 1.1 * before) break;
  }
  if (ground.cpu == nullptr) return rates;

  SampleProduct product(*ground.cpu, {sample.data(), sample.size()}, share_bytes, 1);
  rates.cpu = product.rested_runs_per_second(trial_seconds) * product.bytes();
  rates.cpu_flops = flops(*ground.cpu, sample.data(), most_matvec_tokens);
  // A small sample is soon measured, and says little however long that takes.
  const double seconds = sample_bytes < full_sample_bytes ? trial_seconds : shared_trial_seconds;
  const double busy_seconds = 1.2 * (seconds + product.bytes() / rates.cpu);
  const auto count = static_cast<uint64_t>(busy_seconds * rates.link) / share_bytes + 1;
  SampleCopies beside(link, sample, resident.data(), share_bytes, std::min<uint64_t>(count, 400));
  rates.cpu_shared = product.rested_runs_per_second(seconds) * product.bytes();
  const double link_so_far = beside.rate_so_far();
  const double link_in_all = beside.final_rate();
  rates.link_shared = link_so_far > 0 ? link_so_far : link_in_all;
  return rates;
}

// A home folder may be shared between machines.
std::string key_of(const SurveyGround& ground) {
  std::array<char, 256> machine{};
  gethostname(machine.data(), machine.size() - 1);
  return fmt::format("{}; {}; {} cores; {}", machine.data(), ground.device.kernels.describe().name,
                     usable_cores(), ground.settings);
}

nlohmann::json load_surveys() {
  const auto known = nlohmann::json::parse(std::ifstream(cache_path(file_name)), nullptr, false);
  return known.is_object() ? known : nlohmann::json::object();
}

// Each link gets as long a queue as the fastest, and counts until the first of them has ended.
Bandwidths measure_all_links(const SurveyGround& ground, Devices devices, uint64_t sample_bytes) {
  const uint64_t tile_bytes = sample_bytes / 32;
  Pages sample(sample_bytes, ground.pages);
  fill_sample(sample);
  pin_for_all(sample, devices);
  std::deque<Region> targets;
  for (Device* device : devices)
    targets.emplace_back(device->kernels, tile_bytes).resize(tile_bytes);
  Bandwidths rates;
  for (int trial = 0; trial < 2; ++trial) {
    std::deque<SampleCopies> copies;
    for (size_t i = 0; i < devices.size(); ++i) {
      copies.emplace_back(devices[i]->link, sample, targets[i].data(), tile_bytes, 24);
    }
    const auto is_busy = [](Device* device) { return device->link.copies().unreached() > 0; };
    while (std::ranges::all_of(devices, is_busy)) std::this_thread::yield();
    double sum = 0;
    for (SampleCopies& each : copies) sum += each.rate_so_far();
    rates.link = std::max(rates.link, sum);
    finish_all(devices);
  }
  return rates;
}

Bandwidths recall_or(const SurveyGround& ground, bool afresh,
                     const std::function<Bandwidths(uint64_t sample_bytes)>& measure_with) {
  const std::string key = key_of(ground);
  nlohmann::json known = load_surveys();
  try {
    const double age = std::difftime(std::time(nullptr), known.at(key).at("measured_at"));
    if (!afresh && age >= 0 && age < most_age_seconds) return known[key].get<Bandwidths>();
  } catch (const nlohmann::json::exception&) {
    known.erase(key);
  }

  uint64_t sample_bytes = full_sample_bytes;
  while (sample_bytes > MiB && 3 * sample_bytes > std::min(ground.device_bytes, ground.ram_bytes)) {
    sample_bytes /= 2;
  }
  Bandwidths rates = measure_with(sample_bytes);
  if (2 * sample_bytes >= full_sample_bytes) {
    known[key] = rates;
    known[key]["measured_at"] = std::time(nullptr);
    save_in_cache(file_name, known.dump(1));
  }
  return rates;
}

}  // namespace

Bandwidths survey_bandwidths(const SurveyGround& ground, bool afresh) {
  return recall_or(ground, afresh, [&](uint64_t bytes) { return measure(ground, bytes); });
}

double survey_all_links(const SurveyGround& ground, Devices devices, bool afresh) {
  const auto measure_with = [&](uint64_t bytes) {
    return measure_all_links(ground, devices, bytes);
  };
  return recall_or(ground, afresh, measure_with).link;
}

void forget_survey(const SurveyGround& ground) {
  nlohmann::json known = load_surveys();
  if (known.erase(key_of(ground)) > 0) save_in_cache(file_name, known.dump(1));
}

double survey_drive(DriveQueue& drive, const Weights& weights, const Plan& plan) {
  std::vector<Extent> extents;
  for (size_t id = 0; id < weights.tiles.size(); ++id) {
    if (plan.placements[id].tier == Tier::storage) extents.push_back(weights.tiles[id].extent);
  }
  for (const ExpertLayer& layer : weights.experts) {
    for (uint32_t i = 0; i < layer.count && plan.expert_weights[Tier::storage] > 0; ++i) {
      extents.push_back(layer.extent(layer.first + i, 0));
    }
  }
  SequentialReader reader(drive, plan.ram_ring);
  const uint64_t start_ns = now_ns();
  const auto in_time = [&] { return seconds_since(start_ns) < 6 * trial_seconds; };
  for (size_t i = 0; i < extents.size() && (i == 0 || in_time()); ++i)
    reader.read(extents[i], in_time);
  return static_cast<double>(reader.finish()) / seconds_since(start_ns);
}

}  // namespace spillway
