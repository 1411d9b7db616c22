#include "plan_table.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/units.hpp"
#include "figures.hpp"
#include "model/gguf.hpp"
#include "shape_engine.hpp"
#include "terminal.hpp"
#include "upgrades.hpp"

namespace spillway::cli {

namespace {

constexpr uint64_t table_prompt_tokens = 4096;

struct ShapeRow {
  SynthRequest shape;
  uint64_t file_bytes = 0;
  std::string refusal;  // why it would not run, or empty
  TierBytes weights;
  uint64_t longest_context = 0;
  DecodeSpeed decode;
  double prompt_speed = 0;
  std::vector<Upgrade> helpful;
};

// The smallest first.
std::vector<ShapeRow> rows_of_shapes(const std::string& type) {
  std::vector<ShapeRow> rows;
  for (const std::string& name : large_synth_shapes()) {
    ShapeRow& row = rows.emplace_back(ShapeRow{{name, type}});
    row.shape.mix = synth_mix_of(row.shape);
    row.file_bytes = synth_headers(row.shape).shards.front().bytes;
  }
  std::ranges::sort(rows, {}, &ShapeRow::file_bytes);
  return rows;
}

void project(ShapeRow& row, Engine& engine, const Flags& flags) {
  const Report report = engine.report();
  const uint64_t filled = filled_from(flags, report.longest_context);
  row.weights = engine.forecast(1, filled).weights;
  row.longest_context = report.longest_context;
  row.decode = decode_speed(engine, filled);
  const uint64_t tokens = std::min(
      {table_prompt_tokens, report.span_tokens, engine.context(), report.resident_context});
  row.prompt_speed = rate(tokens, engine.forecast(tokens, tokens).seconds);
  row.helpful = upgrades(engine, filled);
}

Json row_json(const ShapeRow& row) {
  Json json{{"shape", row.shape.shape}, {"type", row.shape.mix}, {"file_bytes", row.file_bytes}};
  if (!row.refusal.empty()) {
    json["error"] = row.refusal;
    return json;
  }
  json.update({{"bytes",
                {{"device", row.weights[Tier::device]},
                 {"host", row.weights[Tier::ram]},
                 {"storage", row.weights[Tier::storage]}}},
               {"longest_context", row.longest_context},
               {"tokens_per_second", row.decode.even},
               {"typical_tokens_per_second", row.decode.typical},
               {"prompt_tokens_per_second", row.prompt_speed},
               {"upgrades", upgrades_json(row.helpful)}});
  return json;
}

std::string table_line(std::string_view shape, std::string_view type, std::string_view size,
                       std::string_view rest) {
  return fmt::format("{:<18} {:<12} {:>8}  {}\n", shape, type, size, rest);
}

std::string speed_columns(std::string_view on_drive, std::string_view even,
                          std::string_view typical, std::string_view prompt,
                          std::string_view upgrade) {
  return fmt::format("{:>5} {:>6} {:>7} {:>7}  {}", on_drive, even, typical, prompt, upgrade);
}

std::string row_text(const ShapeRow& row) {
  const auto line = [&](const std::string& rest) {
    return table_line(row.shape.shape, row.shape.mix, decimal_size(row.file_bytes), rest);
  };
  if (!row.refusal.empty()) return line("would not run: " + row.refusal);
  const double on_drive =
      static_cast<double>(row.weights[Tier::storage]) / static_cast<double>(row.file_bytes);
  const std::string upgrade =
      row.helpful.empty()
          ? "-"
          : fmt::format("{}: {}", row.helpful[0].what, three_figures(row.helpful[0].speed.typical));
  return line(speed_columns(fmt::format("{:.0f}%", 100 * on_drive), three_figures(row.decode.even),
                            three_figures(row.decode.typical), three_figures(row.prompt_speed),
                            upgrade));
}

}  // namespace

int print_plan_table(const Flags& flags, const Pipeline& pipeline, const RuntimeOptions& options) {
  std::vector<ShapeRow> rows = rows_of_shapes(flags.text("type"));
  std::optional<Report> machine;
  for (ShapeRow& row : rows) {
    try {
      Engine engine = shape_engine(row.shape, pipeline, options);
      project(row, engine, flags);
      machine = engine.report();
    } catch (const Failure& failure) {
      if (!is_refusal(failure)) throw;
      row.refusal = failure.what();
    }
  }
  if (!machine)
    refuse("none of the models would run. For {}: {}", rows[0].shape.shape, rows[0].refusal);

  const std::string device = options.imagined ? "the machine described" : machine->device;
  if (flags.has("json")) {
    Json json{{"note", projection_note(flags)}, {"device", device}, {"models", Json::array()}};
    for (const ShapeRow& row : rows) json["models"].push_back(row_json(row));
    print(json_text(json) + "\n");
    return 0;
  }
  std::string text = fmt::format("Projected tokens per second on {}\nroads: {}\n\n", device,
                                 bandwidth_figures(machine->bandwidths));
  text += table_line("shape", "type", "file",
                     speed_columns("drive", "even", "typical", "prefill", "what would help most"));
  for (const ShapeRow& row : rows) text += row_text(row);
  print(fmt::format(
      "{}\ndrive: the share that stays there. even, typical: decoding, if all experts are equally "
      "likely\n(the worst case) and if they repeat as in trained models.\n{}\n",
      text, projection_note(flags)));
  return 0;
}

}  // namespace spillway::cli
