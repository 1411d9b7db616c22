#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/units.hpp"
#include "bench_report.hpp"
#include "commands.hpp"
#include "common_flags.hpp"
#include "synth_flags.hpp"
#include "terminal.hpp"
#include "vram_holder.hpp"

namespace spillway::cli {

namespace {

// A model with random weights, for as long as this lives.
class MadeModel {
 public:
  explicit MadeModel(const Flags& flags)
      : path_(flags.path("folder", std::filesystem::temp_directory_path()) /
              fmt::format("spillway-bench-{}.gguf", getpid())) {
    synthesize(synth_request_from(flags), path_);
  }
  MadeModel(const MadeModel&) = delete;
  MadeModel& operator=(const MadeModel&) = delete;
  ~MadeModel() { unlink(path_.c_str()); }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// "512,4096". A 0 is no entry.
std::vector<uint64_t> counts_from(const Flags& flags, const std::string& name,
                                  const std::string& otherwise = "") {
  std::vector<uint64_t> counts;
  std::istringstream list(flags.text(name, otherwise));
  for (std::string item; std::getline(list, item, ',');) {
    const uint64_t count = Setting{{item}, "--" + name, {}}.integer();
    if (count > 0) counts.push_back(count);
  }
  return counts;
}

BenchResult measure_pipeline(const Flags& flags, const Pipeline& pipeline, std::string name) {
  const uint64_t repeats = std::max<uint64_t>(flags.integer("repeats", 3), 1);
  const uint64_t tokens = flags.integer("n-tokens", 32);
  RuntimeOptions options = runtime_options_from(flags);
  options.survey = Survey::afresh;
  const uint64_t start_ns = now_ns();
  Engine engine = open_engine(pipeline, options);
  Workloads workloads(engine, repeats);
  workloads.first_token();

  BenchResult result{.name = std::move(name),
                     .model = engine.name(),
                     .device = engine.report().device,
                     .roads = engine.report().bandwidths,
                     .weights = engine.forecast(1).weights,
                     .start_seconds = seconds_since(start_ns)};
  engine.finish_loading();
  auto& rows = result.measurements;
  for (const uint64_t filled : counts_from(flags, "filled", "16")) {
    if (tokens > 0) rows.push_back(workloads.decode(tokens, filled, 1));
  }
  for (const uint64_t count : counts_from(flags, "batch")) {
    rows.push_back(workloads.decode(std::max<uint64_t>(tokens, 1), 64, count));
  }
  for (const uint64_t nodes : counts_from(flags, "tree")) rows.push_back(workloads.tree(nodes));
  const std::string usual_prompt = std::to_string(std::min<uint64_t>(512, engine.context()));
  for (const uint64_t length : counts_from(flags, "prompts", usual_prompt)) {
    rows.push_back(workloads.prompt(length));
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  result.peak_ram = usage.ru_maxrss * KiB;
  return result;
}

int run_other_program(Arguments words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  pid_t child = 0;
  if (const int code =
          posix_spawnp(&child, pointers[0], nullptr, nullptr, pointers.data(), environ)) {
    refuse("cannot start {}: {}.", words[0], std::strerror(code));
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

}  // namespace

int bench_command(const Arguments& arguments) {
  Flags flags("bench [-m MODEL | --shape NAME] [--compare A.yaml B.yaml ...] [FLAGS]",
              "Measures speed beside this machine's limit, with drafts off unless asked for.\n"
              "`bench --leave-vram SIZE -- PROGRAM ...` runs another program on the smaller card.");
  flags.add("n-tokens,n", "N", "Tokens to decode; 32 by default");
  flags.add("filled", "N,...", "Tokens in the context before decoding; 16 by default");
  flags.add("prompts", "N,...", "Prompt lengths; 512 by default, and 0 for none");
  flags.add("batch", "N,...", "Also decode this many sequences at once");
  flags.add("tree", "N,...", "Also time a pass over a draft tree of this many nodes");
  flags.add("repeats", "N", "Of each prompt and tree; 3 by default");
  flags.add("leave-vram", "SIZE", "Hold the rest of the VRAM from a second process");
  flags.add_switch("compare", "Put the pipeline files that follow side by side");
  flags.add_switch("json", "Print one object for each pipeline");
  add_routing_flag(flags);
  flags.section("Without -m, a model with random weights");
  add_synth_flags(flags);
  flags.add("folder", "FOLDER", "To keep it in meanwhile; the temporary folder by default");
  add_pipeline_flags(flags);
  const auto dashes = std::ranges::find(arguments, "--");
  flags.parse({arguments.begin(), dashes}, SIZE_MAX);
  if (flags.has("compare") ? flags.words().size() < 2 : !flags.words().empty()) {
    refuse("pipeline files follow --compare, and there must be two or more.");
  }
  if (flags.has("model") && flags.has("shape")) refuse("give -m or --shape, not both.");

  const Arguments files = flags.has("compare") ? flags.words() : Arguments{flags.text("config")};
  std::vector<Pipeline> pipelines;
  for (const std::string& file : files) {
    Pipeline& pipeline = pipelines.emplace_back(pipeline_from(flags, file));
    // Random weights make text that loops, which would flatter a draft policy.
    if (pipeline.draft.built_in) pipeline.draft = {};
    // Random tokens say nothing of what the user's will choose.
    pipeline.warm_start = false;
    // It stands for a machine with one smaller card.
    if (flags.has("leave-vram") && !flags.has("gpus"))
      pipeline.device_count = pipeline.device_count.value_or(1);
  }
  std::optional<VramHolder> holder;
  if (flags.has("leave-vram")) holder.emplace(pipelines[0], flags.get("leave-vram").size());
  if (arguments.end() - dashes > 1) return run_other_program({dashes + 1, arguments.end()});

  catch_interrupts();
  std::optional<MadeModel> made;
  std::vector<BenchResult> results;
  for (size_t i = 0; i < files.size(); ++i) {
    if (pipelines[i].model.empty() || flags.has("shape")) {
      if (!made) made.emplace(flags);
      pipelines[i].model = made->path();
    }
    results.push_back(measure_pipeline(flags, pipelines[i], files[i]));
  }
  print(flags.has("json") ? bench_json(results) : bench_table(results));
  return 0;
}

}  // namespace spillway::cli
