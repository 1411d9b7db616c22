#include "base/error.hpp"
#include "batch/batch.hpp"
#include "commands.hpp"
#include "common_flags.hpp"
#include "engine/engine.hpp"
#include "query_flags.hpp"

namespace spillway::cli {

namespace {
constexpr uint64_t most_parallel = 16'384;
}

int batch_command(const Arguments& arguments) {
  BatchOptions options;
  Flags flags(
      "batch [-m MODEL] -f IN.jsonl -o OUT.jsonl [FLAGS]",
      "Answers each line of a file, such as {\"id\": 1, \"prompt\": \"Once upon a time\"}.\n"
      "Run it again to go on after a stop. Under mpirun or srun, the ranks share the lines.");
  flags.add("file,f", "FILE", "The requests, as JSON Lines");
  flags.add("output,o", "FILE", "The answers");
  flags.add("parallel", "N", fmt::format("Sequences at once; {} by default", options.parallel));
  flags.add_switch("special", "Read special tokens in each \"prompt\", which is the default");
  add_query_flags(flags);
  flags.parse(arguments);

  options.output = flags.get("output").path();
  if (options.output == "-") refuse("-o must be a file, because a batch resumes from it.");
  options.parallel = count_from(flags, "parallel", options.parallel, 1, most_parallel);
  options.rank = find_rank();
  const QueryDefaults defaults = query_defaults_from(flags);
  const std::filesystem::path input = flags.get("file").path();
  const std::vector<InputLine> lines = read_input(input == "-" ? "/dev/stdin" : input);
  Pipeline pipeline = pipeline_from(flags);
  take_share_of_machine(options.rank, pipeline);
  RuntimeOptions runtime = runtime_options_from(flags);
  runtime.conversations_return = false;
  Engine engine = open_engine(pipeline, runtime);
  report_shrunk_context(pipeline, engine);
  BatchSettings settings{with_model_defaults(defaults, flags, engine), defaults, pipeline.skip};
  settings.format1_defaults.parse_special = flags.has("special");
  answer_batch(engine, settings, lines, options);
  return 0;
}

}  // namespace spillway::cli
