#include "model/ngram_table.hpp"

namespace spillway {

NgramHash read_ngram_hash(const ModelBuilder& model, size_t layers) {
  const ArchitectureKeys& keys = model.keys();
  const uint32_t longest = keys.size("ple.ngram_size", NgramHash::most_tokens);
  if (longest < 2) keys.reject("ple.ngram_size", longest, "from 2 to 8");
  const uint32_t each = keys.size("ple.heads_per_ngram", 64);
  const size_t layer_heads = size_t{longest - 1} * each;
  const Metadata::Integers multipliers = keys.list("ple.layer_multipliers", layers * longest);
  const Metadata::Integers offsets = keys.list("ple.head_offsets", layers * layer_heads);
  const Metadata::Integers sizes = keys.list("ple.head_vocab_sizes", layers * layer_heads);
  const auto rows = static_cast<int64_t>(model.rows_of(ngram_table));
  NgramHash hash{.longest = longest};
  for (size_t i = 0; i < layers * layer_heads; ++i) {
    if (offsets[i] < 0 || sizes[i] < 1 || sizes[i] > rows - offsets[i]) {
      keys.reject("ple.head_vocab_sizes", fmt::format("{} from row {}", sizes[i], offsets[i]),
                  fmt::format("within the table's {} rows", rows));
    }
    const auto own = std::span(multipliers).subspan(i / layer_heads * longest);
    const auto used = own.first(2 + i % layer_heads / each);
    hash.heads.push_back({{used.begin(), used.end()},
                          static_cast<uint64_t>(offsets[i]),
                          static_cast<uint64_t>(sizes[i])});
  }
  return hash;
}

uint64_t look_up_ngrams(ModelBuilder& model, const NgramHash& hash) {
  constexpr Activation out = Activation::layer_inputs;
  const uint32_t columns = model.keys().size("embedding_length_per_layer_input", most_width);
  const uint64_t features = hash.heads.size() * columns;
  model.add_to_prologue(
      Embed{model.matrix(ngram_table, model.rows_of(ngram_table), columns), out, hash});
  if (constexpr const char* scale = "per_layer_token_embd.scale"; model.has(scale)) {
    model.add_to_prologue(
        Blend{.out = out, .in = out, .columns = features, .stored_scale = model.vector(scale, 1)});
  }
  return features;
}

}  // namespace spillway
