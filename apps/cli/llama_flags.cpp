#include "llama_flags.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "common_flags.hpp"
#include "hub/hub.hpp"
#include "text/json.hpp"

namespace spillway::cli {

namespace {

// `names` has a space between each two.
bool is_one_of(std::string_view word, std::string_view names) {
  return !word.empty() && word.find(' ') == word.npos &&
         fmt::format(" {} ", names).find(fmt::format(" {} ", word)) != std::string::npos;
}

// \n, \r, \t, \xHH, and a quote or a backslash after a backslash. Any other backslash stays.
std::string unescaped(std::string_view text) {
  constexpr std::string_view letters = "nrt'\"\\";
  constexpr std::string_view meanings = "\n\r\t'\"\\";
  std::string result;
  while (!text.empty()) {
    const size_t letter = text.size() > 1 && text[0] == '\\' ? letters.find(text[1]) : text.npos;
    uint8_t byte = 0;
    const bool is_hex = text.size() >= 4 && text.starts_with("\\x") &&
                        std::from_chars(&text[2], text.data() + 4, byte, 16).ptr == text.data() + 4;
    result += is_hex ? static_cast<char>(byte) : letter != text.npos ? meanings[letter] : text[0];
    text.remove_prefix(is_hex ? 4 : letter != text.npos ? 2 : 1);
  }
  return result;
}

struct Synonym {
  std::string_view names;
  const char* own;
};

constexpr auto synonyms = std::to_array<Synonym>({
    {"--temp", "--temperature"},
    {"--n-predict --predict", "--n-tokens"},
    {"-s", "--seed"},
    {"-t", "--threads"},  // in a command that has no temperature
    {"-r --reverse-prompt", "--stop"},
    {"-sys --system-prompt", "--system"},
    {"-md --model-draft --spec-draft-model", "--draft-model"},
    {"--grammar-file", "--grammar"},
    {"-jf --json-schema-file", "--json-schema"},
    {"--chat-template-file", "--chat-template"},
    {"-no-cnv --no-conversation", "--raw"},
    {"-cnv --conversation -i --interactive -if --interactive-first", "--chat"},
    {"-np", "--parallel"},
    {"-to --timeout", "--idle-timeout"},
    {"--log-verbose", "--verbose"},
});

struct Needless {
  std::string_view with_value;
  std::string_view switches;
  std::string_view reason;  // empty where spillway does just what the flag asks
};

constexpr auto needless_flags = std::to_array<Needless>({
    {"-ngl --gpu-layers --n-gpu-layers -ncmoe --n-cpu-moe -ncffn --n-cpu-ffn -ot --override-tensor "
     "-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl -otd --override-tensor-draft "
     "-ncmoed --n-cpu-moe-draft --moe-cache-mib -fit --fit -fitt --fit-target -fitc --fit-ctx",
     "-cmoe --cpu-moe -cmoed --cpu-moe-draft -kvo --kv-offload -nkvo --no-kv-offload --op-offload "
     "--no-op-offload --no-host",
     "spillway places weights and context itself, by measured speeds. `spillway plan` shows where, "
     "and "
     "--vram and --ram cap it"},
    {"-ts --tensor-split -sm --split-mode -mg --main-gpu -dev --device -devd --device-draft", "",
     "spillway divides the work itself. --gpus says which GPUs it uses, the main one first"},
    {"-lm --load-mode --numa",
     "--mmap --no-mmap --mlock -dio --direct-io -ndio --no-direct-io --repack -nr --no-repack",
     "weights in RAM are pinned, and the rest are read from the drive as they are wanted"},
    {"-tb --threads-batch -td --threads-draft --threads-http --prio --poll", "",
     "--threads counts the threads for all work"},
    {"-b --batch-size", "", "a pass takes as many tokens as fit, and -ub caps them"},
    {"-np --parallel", "-cb --cont-batching -kvu --kv-unified",
     "requests are batched as they come, and each may use the whole context"},
    {"--cache-reuse -ctxcp --ctx-checkpoints --swa-checkpoints", "--cache-prompt --swa-full",
     "prefix caching is always on, also for sliding-window and recurrent layers"},
    {"--draft --draft-n --draft-max --draft-min --draft-n-min --draft-p-min --spec-draft-n-max "
     "--spec-draft-n-min --spec-draft-p-min --spec-type",
     "--spec-default", "speculative decoding chooses its source and its length by measured speed"},
    {"--reasoning-format", "", "reasoning always comes apart from the answer"},
    {"", "--no-webui --no-ui", "the chat page can do only what any other client can"},
    {"", "--log-disable --perf --no-perf", "the log and the figures go to standard error"},
    {"-a --alias", "", "the server answers whichever model a request names"},
    {"",
     "--jinja --no-context-shift --no-warmup --no-display-prompt -st --single-turn --no-mmproj "
     "--metrics --webui --ui",
     ""},
});

struct Absent {
  std::string_view names;
  std::string_view neutral;  // the value that turns it off, if any
  std::string_view advice;
};

constexpr std::string_view sampler_advice =
    "it samples with --temperature, --top-k, --top-p, --min-p and the three penalties";
constexpr auto absent_flags = std::to_array<Absent>({
    {"--mirostat --dry-multiplier --xtc-probability --dynatemp-range", "0", sampler_advice},
    {"--typical --typical-p", "1", sampler_advice},
    {"--top-nsigma --top-n-sigma", "-1", sampler_advice},
    {"--samplers --sampler-seq --sampling-seq -l --logit-bias", "", sampler_advice},
    {"--lora --lora-scaled --control-vector --control-vector-scaled", "",
     "merge it into the model's file"},
    {"-mm --mmproj -mmu --mmproj-url --image --audio", "", "it reads only text"},
    {"--rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx --override-kv",
     "", "a model runs as its file says"},
    {"--context-shift --keep", "", "no token is ever dropped from a context"},
    {"--no-jinja", "", "the model's own template is used, or that of --chat-template"},
    {"-j", "", "put the schema in a file, and give --json-schema FILE"},
    {"--embedding --embeddings --rerank --reranking", "", "it only generates text"},
    {"--ssl-key-file --ssl-cert-file", "", "put a reverse proxy in front of the server"},
});

class Translation {
 public:
  Translation(const Flags& flags, const Arguments& arguments) : flags_(flags), given_(arguments) {}

  Arguments run() {
    while (next_ < given_.size() && given_[next_] != "--") translate_next();
    expand_escapes();
    add_hub_model();
    add_cache_type();
    check_short_t();
    for (const auto& [reason, names] : ignored_) {
      inform("{} {} not needed: {}.", fmt::join(names, ", "), names.size() > 1 ? "are" : "is",
             reason);
    }
    own_.insert(own_.end(), given_.begin() + static_cast<std::ptrdiff_t>(next_), given_.end());
    return own_;
  }

 private:
  void translate_next() {
    const std::string& word = given_[next_++];
    const size_t equals = word.starts_with("--") ? word.find('=') : word.npos;
    name_ = word.substr(0, equals);
    joined_.reset();
    if (equals != word.npos) joined_ = word.substr(equals + 1);
    if (name_.starts_with("--")) std::ranges::replace(name_, '_', '-');
    if (!pass_own(name_) && !take_synonym() && !take_setting() && !take_needless() &&
        !take_absent()) {
      own_.push_back(word);
    }
  }

  std::string value() {
    if (joined_) return *std::exchange(joined_, std::nullopt);
    if (next_ == given_.size()) refuse("{} needs a value.", name_);
    return given_[next_++];
  }

  // Of a flag whose value may be left out.
  std::string value_among(std::string_view choices, const std::string& otherwise) {
    return joined_ || (next_ < given_.size() && is_one_of(given_[next_], choices)) ? value()
                                                                                   : otherwise;
  }

  bool pass_own(const std::string& name) {
    const std::optional<bool> takes_value = flags_.takes_value(name);
    if (!takes_value) return false;
    if (!*takes_value || (!joined_ && next_ == given_.size())) {
      own_.push_back(joined_ ? name + "=" + *joined_ : name);
      return true;
    }
    std::string text = value();
    if (name == "-t") short_t_ = text;
    has_model_ = has_model_ || is_one_of(name, "-m --model");
    // "As the model says", "until the context is full" and "every core".
    if (is_one_of(name, "-c --ctx-size") && text == "0") text = "auto";
    if (is_one_of(name, "-n --n-tokens") && text == "-2") text = "-1";
    if (name == "--threads" && text == "-1") text = "0";
    if (is_one_of(name, "-p --prompt --stop"))
      escapable_.push_back({own_.size() + 1, name != name_});
    own_.insert(own_.end(), {name, text});
    return true;
  }

  void add_own(const Arguments& words) {
    if (!flags_.takes_value(words[0]).has_value())
      refuse("{} is not a flag of this command.", name_);
    own_.insert(own_.end(), words.begin(), words.end());
  }

  bool take_synonym() {
    for (const auto& [names, own] : synonyms) {
      if (!is_one_of(name_, names)) continue;
      has_temp_ = has_temp_ || name_ == "--temp";
      if (pass_own(own)) return true;
      if (name_ == "-np") return false;
      // `chat` is a conversation already.
      if (std::string_view(own) == "--chat" && flags_.takes_value("--history").has_value())
        return true;
      refuse("{} is not a flag of this command.", name_);
    }
    return false;
  }

  // Those that need more than another name.
  bool take_setting() {
    const auto is = [&](std::string_view names) { return is_one_of(name_, names); };
    if (is("-hf -hfr --hf-repo")) {
      repository_ = value();
    } else if (is("-hff --hf-file")) {
      hub_file_ = value();
    } else if (is("-hfd -hfrd --hf-repo-draft --spec-draft-hf")) {
      add_own({"--draft-model", hub_name(value())});
    } else if (is("-hft --hf-token")) {
      setenv("HF_TOKEN", value().c_str(), 1);
      unsetenv("HF_HUB_DISABLE_IMPLICIT_TOKEN");
    } else if (is("--offline")) {
      setenv("HF_HUB_OFFLINE", "1", 1);
    } else if (is("-ub --ubatch-size")) {
      add_own({"--set", fmt::format("pass_tokens={}", Setting{{value()}, name_}.integer())});
    } else if (is("-cram --cache-ram")) {
      const Setting size{{value()}, name_};
      if (size.text() != "-1")
        add_own({"--set", fmt::format("tiers.host.state={}MiB", size.integer())});
    } else if (is("-ctk --cache-type-k -ctv --cache-type-v")) {
      cache_types_[is("-ctk --cache-type-k") ? 0 : 1] = checked_cache_type(value());
    } else if (is("-fa --flash-attn")) {
      value_among("on off auto 0 1 true false enabled disabled", "on");
      ignore("attention is always fused");
    } else if (is("-dev --device") &&
               (joined_ ? *joined_ == "none" : next_ < given_.size() && given_[next_] == "none")) {
      value();
      add_own({"--set", "kernels.device.plugin=kernels-cpu"});
    } else if (is("-sysf --system-prompt-file")) {
      add_own({"--system", read_text_file(value())});
    } else if (is("-rea --reasoning --reasoning-budget")) {
      take_reasoning(value());
    } else if (is("--chat-template-kwargs")) {
      take_template_variables(parse_json(value(), name_));
    } else if (is("-e --escape --no-escape")) {
      escapes_ = !is("--no-escape");
    } else if (is("-co --color")) {
      value_among("on off auto", "on");
    } else {
      return false;
    }
    return true;
  }

  void take_reasoning(const std::string& choice) {
    const bool budget = name_ == "--reasoning-budget";
    if (is_one_of(choice, budget ? "0" : "off false 0")) return add_own({"--no-think"});
    if (!budget && is_one_of(choice, "on true 1")) return add_own({"--think"});
    if (is_one_of(choice, "auto -1")) return;
    refuse("{} takes {}, not \"{}\". --reasoning-effort shortens the reasoning.", name_,
           budget ? "only 0 or -1 here" : "on, off or auto", choice);
  }

  void take_template_variables(const Json& variables) {
    if (!variables.is_object()) refuse("{} must be a JSON object.", name_);
    for (const auto& variable : variables.items()) {
      const Json& choice = variable.value();
      if (is_one_of(variable.key(), "enable_thinking thinking") && choice.is_boolean()) {
        add_own({choice.get<bool>() ? "--think" : "--no-think"});
      } else if (variable.key() == "reasoning_effort" && choice.is_string()) {
        add_own({"--reasoning-effort", choice.get<std::string>()});
      } else {
        refuse(
            "{} takes only enable_thinking (true or false) and reasoning_effort, not {}. A request "
            "may give any as chat_template_kwargs.",
            name_, variable.key());
      }
    }
  }

  bool take_needless() {
    for (const auto& [with_value, switches, reason] : needless_flags) {
      if (!is_one_of(name_, with_value) && !is_one_of(name_, switches)) continue;
      if (is_one_of(name_, with_value)) value();
      if (!reason.empty()) ignore(reason);
      return true;
    }
    return false;
  }

  bool take_absent() {
    for (const auto& [names, neutral, advice] : absent_flags) {
      if (!is_one_of(name_, names)) continue;
      if (!neutral.empty() &&
          Setting{{value()}, name_}.real() == Setting{{std::string(neutral)}}.real())
        return true;
      refuse("spillway has nothing like llama.cpp's {}: {}.", name_, advice);
    }
    return false;
  }

  void ignore(std::string_view reason) {
    auto group = std::ranges::find(ignored_, reason, &Ignored::reason);
    if (group == ignored_.end()) group = ignored_.insert(group, {reason});
    if (std::ranges::count(group->names, name_) == 0) group->names.push_back(name_);
  }

  // -p and --stop are spillway's own, and stay as they were typed unless -e is given.
  void expand_escapes() {
    for (const auto& [index, by_synonym] : escapable_) {
      if (escapes_.value_or(by_synonym)) own_[index] = unescaped(own_[index]);
    }
  }

  static std::string hub_name(const std::string& repository) {
    return repository.starts_with(hub_prefix) ? repository : std::string(hub_prefix) + repository;
  }

  void add_hub_model() {
    if (!repository_) {
      if (hub_file_) refuse("-hff needs -hf, the repository of that file.");
      return;
    }
    if (has_model_) refuse("give -m or -hf, not both.");
    std::string name = hub_name(*repository_);
    if (hub_file_) name = name.substr(0, name.find(':', hub_prefix.size())) + ":" + *hub_file_;
    add_own({"--model", name});
  }

  std::string checked_cache_type(const std::string& type) const {
    constexpr std::string_view types = "f32 f16 bf16 q8_0 q5_1 q5_0 q4_1 q4_0 iq4_nl";
    if (!is_one_of(type, types)) refuse("{} must be one of {}, not \"{}\".", name_, types, type);
    return type;
  }

  void add_cache_type() {
    if (cache_types_[0].empty() && cache_types_[1].empty()) return;
    std::ranges::replace(cache_types_, "", "f16");
    const bool small = std::ranges::any_of(
        cache_types_, [](const std::string& type) { return type.find('q') != type.npos; });
    const std::string nearest = small ? "q8_0" : "f16";
    if (std::ranges::count(cache_types_, nearest) != 2) {
      inform("Keys and values are both cached as {}, the nearest that spillway has.", nearest);
    }
    add_own({"--set", small ? "kv_cache=q8" : "kv_cache=f16"});
  }

  // It counts threads in llama.cpp.
  void check_short_t() const {
    if (!short_t_) return;
    if (has_temp_)
      refuse("-t is the temperature here, as --temp is. For threads, give --threads {}.",
             *short_t_);
    if (short_t_->find_first_not_of("0123456789") == std::string::npos &&
        std::atof(short_t_->c_str()) > 2) {
      warn("-t {0} sets the temperature. For threads, give --threads {0}.", *short_t_);
    }
  }

  struct Ignored {
    std::string_view reason;
    Arguments names;
  };

  struct Escapable {
    size_t index;  // in own_
    bool by_synonym;
  };

  const Flags& flags_;
  const Arguments& given_;
  size_t next_ = 0;
  std::string name_;                   // of the flag at hand
  std::optional<std::string> joined_;  // its value, if that followed "="
  Arguments own_;
  std::vector<Ignored> ignored_;
  std::optional<std::string> repository_;
  std::optional<std::string> hub_file_;
  std::array<std::string, 2> cache_types_;  // of keys and of values
  std::optional<std::string> short_t_;
  std::vector<Escapable> escapable_;
  std::optional<bool> escapes_;
  bool has_temp_ = false;
  bool has_model_ = false;
};

}  // namespace

Arguments translate_llama_flags(const Flags& flags, const Arguments& arguments) {
  return Translation(flags, arguments).run();
}

}  // namespace spillway::cli
