// The vocabulary in tokenizer.json, and what the smaller files beside it add.
#include <algorithm>
#include <charconv>
#include <limits>
#include <map>
#include <set>
#include <unordered_map>

#include "base/error.hpp"
#include "model/file_checks.hpp"
#include "model/safetensors.hpp"
#include "model/safetensors/parts.hpp"

namespace spillway {

namespace {

constexpr uint64_t most_vocabulary = 1 << 20;

// One token for each row of the embedding, with GGUF's token types.
class TokenTable {
 public:
  enum Type : int64_t { normal = 1, unknown, control, user_defined, unused, byte };

  TokenTable(const JsonValue& vocab, uint64_t rows, bool sentence_piece)
      : spellings_(rows), types_(rows, unused) {
    for (const JsonValue& entry : vocab.members()) {
      const uint64_t id = entry.count(most_vocabulary);
      if (id >= rows) entry.reject(fmt::format("below config.json's vocab_size of {}", rows));
      if (types_[id] != unused) entry.reject("an id of its own");
      const std::string_view text = entry.key();
      const bool is_byte = text.size() == 6 && text.starts_with("<0x") && text.ends_with('>');
      put(id, text, sentence_piece && is_byte ? byte : normal);
    }
    if (ids_.empty()) vocab.reject("a table of tokens and their ids");
  }

  void add(uint64_t id, const JsonValue& token) {
    if (id >= types_.size()) return;  // the model has no row for it, so it stays text
    const auto text = token["content"].get<std::string_view>();
    // Some files forget to call their markers of turns special.
    const bool marker = (text.starts_with("<|") && text.ends_with("|>")) ||
                        (text.starts_with("<｜") && text.ends_with("｜>"));
    const bool known = added_.contains(id);
    added_.insert_or_assign(id, token);
    if (!known && types_[id] == normal && spellings_[id] == text)
      subwords_.push_back(static_cast<int64_t>(id));
    put(id, text, marker || token["special"].get_or(false) ? control : user_defined);
  }

  std::optional<int64_t> find(std::string_view spelling) const {
    const auto found = ids_.find(spelling);
    return found != ids_.end() ? std::optional(found->second) : std::nullopt;
  }

  // SentencePiece joins the pair whose token scores best, where BPE takes the earliest merge.
  Metadata::Reals scores(const Metadata::Texts& merges) const {
    Metadata::Reals result(types_.size(), std::numeric_limits<float>::lowest());
    for (size_t rank = merges.size(); rank-- > 0;) {
      std::string joined = merges[rank];
      const auto id = find(joined.erase(joined.find(' ', 1), 1));
      if (id) result[*id] = -static_cast<float>(rank);
    }
    return result;
  }

  void store(Metadata& metadata) && {
    for (size_t id = 0; id < types_.size(); ++id) {
      if (types_[id] == unused) spellings_[id] = fmt::format("[PAD{}]", id);
    }
    metadata.set("tokenizer.ggml.tokens", std::move(spellings_));
    metadata.set("tokenizer.ggml.token_type", std::move(types_));
    metadata.set("tokenizer.added_tokens.subword", std::move(subwords_));
    for (const std::string_view rule : {"normalized", "single_word", "lstrip", "rstrip"}) {
      Metadata::Integers ids;
      for (const auto& [id, token] : added_) {
        if (rule == "normalized" ? is_normalized(token) : token[rule].get_or(false)) {
          ids.push_back(static_cast<int64_t>(id));
        }
      }
      metadata.set(fmt::format("tokenizer.added_tokens.{}", rule), std::move(ids));
    }
  }

 private:
  void put(uint64_t id, std::string_view spelling, Type type) {
    spellings_[id] = spelling;
    types_[id] = type;
    ids_[spelling] = static_cast<int64_t>(id);
  }

  Metadata::Texts spellings_;
  Metadata::Integers types_;
  std::unordered_map<std::string_view, int64_t> ids_;  // its keys point into the documents
  std::map<uint64_t, JsonValue> added_;
  Metadata::Integers subwords_;  // added tokens that the model's own vocabulary has too
};

// Each is "left right", or ["left", "right"] since tokenizers 0.20.
Metadata::Texts merges_of(const JsonValue& model) {
  Metadata::Texts merges;
  for (const JsonValue& merge : model["merges"].items()) {
    if (merge.is_text()) {
      merges.emplace_back(merge.text_or());
    } else if (const std::vector<JsonValue> pair = merge.items(); pair.size() == 2) {
      merges.push_back(fmt::format("{} {}", pair[0].text_or(), pair[1].text_or()));
    } else {
      merges.emplace_back();
    }
    if (merges.back().find(' ', 1) == std::string::npos) merge.reject("two tokens");
  }
  return merges;
}

void add_listed_tokens(const JsonValue& tokenizer, const JsonValue& settings, TokenTable& table) {
  for (const JsonValue& token : tokenizer["added_tokens"].items()) {
    table.add(token["id"].count(most_vocabulary), token);
  }
  for (const JsonValue& token : settings["added_tokens_decoder"].members()) {
    uint64_t id = 0;
    const std::string_view key = token.key();
    const auto [end, error] = std::from_chars(key.begin(), key.end(), id);
    if (error != std::errc() || end != key.end()) token.reject("listed under its id");
    table.add(id, token);
  }
}

std::vector<JsonValue> one_or_many(const JsonValue& value) {
  return value.is_list() || !value ? value.items() : std::vector{value};
}

struct TokenizerFiles {
  JsonValue config, tokenizer, settings, special_tokens, generation;
};

void translate_roles(const TokenizerFiles& files, const TokenTable& table, Metadata& metadata) {
  // The tokenizer's files spell a token, as text or as an object. config.json numbers it.
  const auto id_of = [&](const std::string& role) -> std::optional<int64_t> {
    for (const JsonValue& token : {files.settings[role], files.special_tokens[role]}) {
      if (!token) continue;
      if (auto id = table.find((token.is_text() ? token : token["content"]).text_or())) return id;
    }
    const std::vector<JsonValue> ids = one_or_many(files.config[role + "_id"]);
    return ids.empty() ? std::nullopt : std::optional(ids.front().get<int64_t>());
  };
  const auto [leading, trailing] = text_frame_of(files.tokenizer);
  const auto bos = leading ? leading : id_of("bos_token");
  metadata.set("tokenizer.trailing_token_id", trailing.value_or(-1));
  metadata.set("tokenizer.ggml.bos_token_id", bos.value_or(-1));
  metadata.set("tokenizer.ggml.eos_token_id", id_of("eos_token").value_or(-1));
  metadata.set("tokenizer.ggml.unknown_token_id", id_of("unk_token").value_or(-1));
  metadata.set("tokenizer.ggml.add_bos_token",
               files.settings["add_bos_token"].get_or(leading.has_value()));

  std::set<int64_t> ends;
  for (const JsonValue& file : {files.config, files.generation}) {
    for (const JsonValue& id : one_or_many(file["eos_token_id"])) ends.insert(id.get<int64_t>());
  }
  metadata.set("tokenizer.ggml.eos_token_ids", Metadata::Integers(ends.begin(), ends.end()));
}

// A template's own file beats tokenizer_config.json, as in transformers.
void translate_templates(const ModelFolder& folder, const JsonValue& settings, Metadata& metadata) {
  const auto set = [&](std::string_view name, std::string_view text) {
    if (name == "default") metadata.set("tokenizer.chat_template", std::string(text));
    if (name == "tool_use") metadata.set("tokenizer.chat_template.tool_use", std::string(text));
  };
  for (const JsonValue& entry : one_or_many(settings["chat_template"])) {
    if (entry.is_text()) {
      set("default", entry.text_or());
    } else {
      set(entry["name"].get<std::string_view>(), entry["template"].get<std::string_view>());
    }
  }
  for (const auto& [name, file] : {std::pair{"default", folder_file::chat_template},
                                   std::pair{"tool_use", folder_file::tool_template}}) {
    if (const std::optional<std::string> text = folder.text(file)) {
      check_not_a_stand_in(folder.path_of(file), *text);
      set(name, *text);
    }
  }
}

}  // namespace

void translate_tokenizer(const ModelFolder& folder, const JsonValue& config,
                         const JsonValue& generation, Metadata& metadata) {
  const JsonDocument tokenizer = folder.json(
      folder_file::tokenizer, "Download it too, or have transformers save the tokenizer again.");
  const JsonDocument settings = folder.optional_json(folder_file::tokenizer_config);
  const JsonDocument special_tokens = folder.optional_json(folder_file::special_tokens);
  const TokenizerFiles files{config, tokenizer.root(), settings.root(), special_tokens.root(),
                             generation};

  const bool sentence_piece = translate_text_rules(files.tokenizer, metadata);
  const JsonValue model = files.tokenizer["model"];
  TokenTable table(model["vocab"], config["vocab_size"].count(most_vocabulary), sentence_piece);
  add_listed_tokens(files.tokenizer, files.settings, table);
  if (sentence_piece) {
    metadata.set("tokenizer.ggml.scores", table.scores(merges_of(model)));
  } else {
    metadata.set("tokenizer.ggml.merges", merges_of(model));
  }
  translate_roles(files, table, metadata);
  std::move(table).store(metadata);
  translate_templates(folder, files.settings, metadata);
}

}  // namespace spillway
