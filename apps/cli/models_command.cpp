#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "base/terminal_text.hpp"
#include "commands.hpp"
#include "hub/http.hpp"
#include "hub/hub.hpp"
#include "hub/ollama.hpp"
#include "hub/removal.hpp"
#include "query_flags.hpp"
#include "terminal.hpp"
#include "text/json.hpp"

namespace spillway::cli {

namespace {

using Paths = std::vector<std::filesystem::path>;

struct ModelRow {
  std::string name;
  uint64_t bytes = 0;
  std::string state;
  std::filesystem::path path;
  std::string remark;
};

void append(Paths& paths, const Paths& more) {
  paths.insert(paths.end(), more.begin(), more.end());
}

Paths files_of(const std::vector<CachedModel>& models) {
  Paths files;
  for (const CachedModel& model : models) append(files, model.files);
  return files;
}

Paths every_file_of(const CachedRepository& repository) {
  Paths files = files_of(repository.models);
  append(files, repository.other_files);
  append(files, repository.unfinished);
  return files;
}

void add_rows(const CachedRepository& repository, std::vector<ModelRow>& rows) {
  for (const CachedModel& model : repository.models) {
    const std::string name = model.name.text();
    if (std::ranges::count(rows, name, &ModelRow::name) > 0) continue;
    rows.push_back({name, bytes_on_disk(model.files), model.whole ? "ready" : "incomplete",
                    model.path, model.whole ? "" : "lacks some of its files"});
  }
  const std::string name = ModelName{repository.name}.text();
  const uint64_t unfinished = bytes_on_disk(repository.unfinished);
  const uint64_t other = bytes_on_disk(every_file_of(repository)) - unfinished -
                         bytes_on_disk(files_of(repository.models));
  if (unfinished > 0)
    rows.push_back({name, unfinished, "unfinished", repository.folder, "an unfinished download"});
  if (other > 0) rows.push_back({name, other, "other", repository.folder, "other files"});
}

void models_list(const Arguments& arguments) {
  Flags flags("models list [--json]",
              "Lists the models in Hugging Face's cache and in Ollama's store, as -m names them.");
  flags.add_switch("json", "Print one object");
  flags.parse(arguments);

  const std::filesystem::path cache = HubSettings::from_environment().cache;
  std::vector<ModelRow> rows;
  Paths cached;
  for (const CachedRepository& repository : cached_repositories(cache)) {
    add_rows(repository, rows);
    append(cached, every_file_of(repository));
  }
  for (const auto& [name, path, manifest, refusal] : ollama_models(ollama_stores())) {
    rows.push_back(
        {name, bytes_on_disk({path}), refusal.empty() ? "ready" : "unusable", path, refusal});
  }

  Json json{
      {"cache", cache.string()}, {"cache_bytes", bytes_on_disk(cached)}, {"models", Json::array()}};
  size_t width = 0;
  for (const ModelRow& row : rows) width = std::max(width, row.name.size());
  std::string text;
  for (const auto& [name, bytes, state, path, remark] : rows) {
    text += fmt::format("{:<{}}  {:>9}{}{}\n", name, width, decimal_size(bytes),
                        remark.empty() ? "" : "  ", remark);
    json["models"].push_back({{"name", name},
                              {"bytes", bytes},
                              {"state", state},
                              {"path", path.string()},
                              {"remark", remark}});
  }
  if (flags.has("json")) return print(json_text(json) + "\n");
  print(text);
  inform("{} holds {}.{}", cache.string(), decimal_size(bytes_on_disk(cached)),
         rows.empty() ? " `spillway models pull hf:owner/repo[:quant]` downloads a model." : "");
}

ModelName hub_name_from(const Flags& flags, std::string_view action) {
  if (flags.words().empty())
    refuse("name a model, as in `spillway models {} hf:owner/repo:quant`.", action);
  const std::string& given = flags.words()[0];
  if (given.starts_with(ollama_prefix)) {
    refuse("spillway only reads Ollama's store. Use `ollama {} {}`.", action,
           given.substr(ollama_prefix.size()));
  }
  return ModelName::parse(given);
}

void models_pull(const Arguments& arguments) {
  HubSettings settings;
  Flags flags(
      "models pull hf:OWNER/REPO[@REVISION][:QUANT] [FLAGS]",
      "Downloads a model, or its newest version, and prints its path. Run it again to resume.");
  flags.add("connections", "N",
            fmt::format("For a large file; {} by default", settings.connections));
  flags.add_switch("json", "Print one object");
  flags.parse(arguments, 1);

  ModelName name = hub_name_from(flags, "pull");
  name.revision = name.revision_or_main();
  settings = HubSettings::from_environment();
  settings.connections = count_from(flags, "connections", settings.connections, 1, 32);
  settings.must_reach_hub = true;
  catch_interrupts();
  const std::filesystem::path path = fetch_model(name.text(), settings, progress_bar());
  Json json{{"path", path.string()}};
  for (const CachedModel& model : CachedRepository::read(settings.cache, name.repository).models) {
    if (model.path == path)
      json.update({{"name", model.name.text()}, {"bytes", bytes_on_disk(model.files)}});
  }
  print((flags.has("json") ? json_text(json) : path.string()) + "\n");
}

bool user_agrees(const std::string& question) {
  if (isatty(STDIN_FILENO) == 0)
    refuse("{} There is no terminal to ask on, so give --yes.", question);
  std::fputs(harmless_on(STDERR_FILENO, question + " [y/N] ").c_str(), stderr);
  std::string answer;
  std::getline(std::cin, answer);
  return lower_case(answer) == "y" || lower_case(answer) == "yes";
}

void models_rm(const Arguments& arguments) {
  Flags flags("models rm hf:OWNER/REPO[@REVISION][:QUANT] [FLAGS]",
              "Removes a model from Hugging Face's cache, after asking. Blobs that anything else "
              "there\nuses stay.");
  flags.add_switch("unfinished", "Remove only the repository's unfinished downloads");
  flags.add_switch("all", "Remove all of the repository: every quant, revision and other file");
  flags.add_switch("yes,y", "Do not ask");
  flags.add_switch("json", "Print one object");
  flags.parse(arguments, 1);

  const ModelName name = hub_name_from(flags, "rm");
  const bool bare = name.quant.empty() && name.revision.empty();
  if (flags.has("all") && flags.has("unfinished")) refuse("give --all or --unfinished, not both.");
  if ((flags.has("all") || flags.has("unfinished")) && !bare) {
    refuse("--all and --unfinished take a repository, with no quant or revision.");
  }
  const std::filesystem::path cache = HubSettings::from_environment().cache;
  const CachedRepository repository = CachedRepository::read(cache, name.repository);
  std::string what;
  Paths files;
  if (flags.has("all")) {
    what = "all of " + name.text();
    files = every_file_of(repository);
  } else if (flags.has("unfinished")) {
    what = "the unfinished downloads of " + name.text();
    files = repository.unfinished;
  } else if (repository.models.empty() && !every_file_of(repository).empty()) {
    refuse("the cache has files of {}, but no model. Give --unfinished or --all to remove them.",
           name.repository);
  } else {
    const std::vector<CachedModel> models = repository.find(name);
    what = ModelName{name.repository, models[0].name.quant, name.revision}.text();
    // `list` shows those under the bare name.
    const bool has_loose_files = !repository.unfinished.empty() || !repository.other_files.empty();
    if (bare && has_loose_files && what != name.text()) {
      refuse(
          "{} could mean the model {}, or the repository's other files. Name the model, or give "
          "--unfinished or --all.",
          name.text(), what);
    }
    files = files_of(models);
  }
  if (files.empty()) refuse("there is nothing to remove: {} lacks {}.", cache.string(), what);

  const Removal removal(cache, repository, files);
  if (!flags.has("yes") && !user_agrees(fmt::format("Remove {}, which frees {}?", what,
                                                    decimal_size(removal.bytes_to_free())))) {
    fail("nothing was removed.");
  }
  const uint64_t freed = removal.carry_out();
  print(flags.has("json")
            ? json_text({{"removed", what}, {"freed_bytes", freed}}) + "\n"
            : fmt::format("Removed {}, which freed {}.\n", what, decimal_size(freed)));
}

}  // namespace

int models_command(const Arguments& arguments) {
  const std::map<std::string, void (*)(const Arguments&)> actions{
      {"list", models_list}, {"pull", models_pull}, {"rm", models_rm}};
  const auto action = actions.find(arguments.empty() ? "list" : arguments[0]);
  if (action == actions.end()) {
    Flags flags("models list|pull|rm [FLAGS]",
                "Lists, downloads and removes models, in the cache of Hugging Face's own tools.\n"
                "`spillway models ACTION --help` says more.");
    flags.parse(arguments, 2);
    refuse("models needs an action: list, pull or rm.");
  }
  action->second({arguments.begin() + (arguments.empty() ? 0 : 1), arguments.end()});
  return 0;
}

}  // namespace spillway::cli
