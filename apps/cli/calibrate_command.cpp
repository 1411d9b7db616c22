#include "base/error.hpp"
#include "base/log.hpp"
#include "calibrate/calibrate.hpp"
#include "commands.hpp"
#include "common_flags.hpp"
#include "terminal.hpp"

namespace spillway::cli {

namespace {

constexpr uint64_t most_calibration_points = 1000;

calibrate::Settings calibration_settings(const Flags& flags) {
  calibrate::Settings settings;
  const auto read = [&](const char* name, uint64_t& value) {
    value = flags.integer(name, value);
    if (value == 0) refuse("--{} must be 1 or more.", name);
  };
  read("ctx-size", settings.context);
  read("rank-chunks", settings.ranking_chunks);
  read("trials", settings.trials_per_choice);
  read("chunks", settings.test_chunks);
  read("points", settings.points);
  if (settings.points > most_calibration_points) {
    refuse("--points must be at most {}.", most_calibration_points);
  }
  settings.most_percent = flags.real("most", settings.most_percent);
  if (settings.most_percent <= 0 || settings.most_percent >= 100) {
    refuse("--most is a percentage between 0 and 100, not {}.", settings.most_percent);
  }
  return settings;
}

}  // namespace

int calibrate_command(const Arguments& arguments) {
  const calibrate::Settings usual;
  Flags flags("calibrate [-m MODEL] -f TEXT -o PROFILE [FLAGS]",
              fmt::format("Ranks the blocks by damage per byte, and measures what skipping them "
                          "costs, in chunks of -c tokens ({} by default).",
                          usual.context));
  const auto add = [&](const char* name, const char* help, auto by_default) {
    flags.add(name, "N", fmt::format("{}; {} by default", help, by_default));
  };
  add_text_flags(flags);
  flags.add("output,o", "PROFILE", "The file to write, for --skip-profile");
  add("rank-chunks", "Chunks to rank with, which set the cost", usual.ranking_chunks);
  add("trials", "Blocks to measure again before each choice", usual.trials_per_choice);
  add("chunks", "Other chunks to test on", usual.test_chunks);
  add("most", "Rank up to this percentage of the blocks' bytes", usual.most_percent);
  add("points", "The most rows to test", usual.points);
  flags.add_switch("json", "Print the profile in place of the table");
  add_pipeline_flags(flags);
  flags.parse(arguments);

  const calibrate::Settings settings = calibration_settings(flags);
  if (flags.has("skip-threshold") || flags.has("skip-profile") || flags.has("skip-budget")) {
    refuse("calibrate measures the whole model, so it takes no --skip flag.");
  }
  // The pipeline file may well name the profile that is about to be written.
  Pipeline pipeline = pipeline_from(flags);
  pipeline.skip = {};
  pipeline.draft_model.clear();
  pipeline.context = settings.context;
  const std::filesystem::path output = flags.get("output").path();
  if (output.empty()) refuse("-o needs the name of a file.");
  calibrate::check_destination(output);
  const std::string text = text_from(flags);

  catch_interrupts();
  RuntimeOptions options = runtime_options_from(flags);
  options.survey = Survey::always;
  Engine engine = open_engine(pipeline, options);
  const calibrate::Profile profile = calibrate::measure_profile(engine, text, settings);
  calibrate::write_profile(profile, output);
  print(flags.has("json") ? calibrate::profile_json(profile) : calibrate::profile_table(profile));
  inform("Use it with --skip-profile {} --skip-budget PERCENT, the rise in perplexity to allow.",
         output.string());
  return 0;
}

}  // namespace spillway::cli
