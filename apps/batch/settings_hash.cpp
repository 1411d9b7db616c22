#include "batch/settings_hash.hpp"

#include <bit>

#include "batch/input.hpp"

namespace spillway {
namespace {

// Each value is hashed by itself, so that no two lists run together into the same text.
class HashChain {
 public:
  template <class... Values>
  void add(const Values&... values) {
    (add_one(values), ...);
  }
  uint64_t hash() const { return hash_; }

 private:
  void add_one(std::string_view text) { hash_ = hash_text(text, hash_); }
  void add_one(std::integral auto number) { add_one(std::to_string(number)); }
  // How a fraction is printed depends on the library.
  void add_one(float number) { add_one(std::bit_cast<uint32_t>(number)); }
  template <class Item>
  void add_one(const std::optional<Item>& item) {
    add(item.has_value(), item.value_or(Item()));
  }
  template <class Item>
  void add_one(const std::vector<Item>& items) {
    add_one(items.size());
    for (const Item& item : items) add_one(item);
  }

  uint64_t hash_ = 0;
};

void add_defaults(const QueryDefaults& defaults, HashChain& chain) {
  const Request& request = defaults.request;
  const SamplingSettings& sampling = request.sampling;
  chain.add(request.most_tokens, request.stops, request.ignore_turn_end);
  chain.add(sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p,
            sampling.repeat_penalty, defaults.seed);
  chain.add(defaults.thinking, defaults.effort, defaults.parse_special, defaults.chat_template);
}

}  // namespace

uint64_t hash_settings(const QueryDefaults& defaults) {
  HashChain chain;
  add_defaults(defaults, chain);
  const SamplingSettings& sampling = defaults.request.sampling;
  chain.add(sampling.repeat_window);
  // Stored answers that were made without these keep their hash.
  if (sampling.presence_penalty != 0 || sampling.frequency_penalty != 0) {
    chain.add(sampling.presence_penalty, sampling.frequency_penalty);
  }
  return chain.hash();
}

uint64_t hash_format1_settings(const QueryDefaults& defaults, const Model& model,
                               const PluginChoice& skip) {
  HashChain chain;
  uint64_t bytes = 0;
  for (const Tensor& tensor : model.tensors) bytes += tensor.bytes();
  // No model without that norm ever wrote this format.
  const auto* norm = std::get_if<RmsNorm>(&model.output.input);
  if (norm != nullptr) chain.add(model.name, bytes, model.vectors[norm->factor]);
  add_defaults(defaults, chain);
  for (const auto& [name, value] : skip.options) chain.add(name, value.items);
  return chain.hash();
}

}  // namespace spillway
