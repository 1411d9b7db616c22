// What a kernel set says about operations without running them. No operand here has an address.
#include "conformance/kernels_cases.hpp"
#include "spillway/formats.hpp"

namespace spillway::conformance {
namespace {

constexpr uint64_t sample_types = uint64_t{1} << SPW_TYPE_Q4_K | uint64_t{1} << SPW_TYPE_F32;

// One valid operation of each name. All shapes grow with `tokens`.
std::vector<spw::Operation> valid_operations(uint64_t tokens, uint64_t width = 512) {
  const auto floats = [](uint64_t rows, uint64_t columns) {
    return spw::floats(nullptr, rows, columns);
  };
  const spw_operand in = floats(tokens, width);
  const spw_operand keys = floats(tokens, 128);
  const spw_operand indices = spw::integers(nullptr, tokens);
  const spw_operand packed{nullptr, tokens, width, 0, SPW_TYPE_PACKED};
  const spw_operand weights{nullptr, 2 * width, width, width / 256 * sizeof(spw::Q4_K),
                            SPW_TYPE_Q4_K};
  const spw_operand cache{nullptr, 1000, SPW_PAGE_SLOTS,
                          SPW_PAGE_SLOTS * spw_kv_slot_bytes(SPW_TYPE_KV_F16, 2, 64),
                          SPW_TYPE_KV_F16};
  const uint64_t heads = width / 64;
  const uint64_t channels = 128 + width;
  const spw_operand per_head = floats(tokens, heads);
  const spw_attribute types{"weight_types", sample_types};
  return {
      {SPW_EMBED, {in, {nullptr, tokens, 1, 8, SPW_TYPE_ADDRESS}}, {{"type", SPW_TYPE_Q4_K}}},
      {SPW_SELECT, {in, in, indices}, {}},
      {SPW_TOP_K, {floats(tokens, 40), spw::integers(nullptr, tokens, 40), in}, {{"scale", 1}}},
      {SPW_PACK, {packed, in}, {types}},
      {SPW_RMS_NORM, {packed, in, floats(1, width)}, {types, {"epsilon", 1e-5}}},
      {SPW_GLU, {packed, in, in}, {types}},
      {SPW_PROJECT, {floats(tokens, 2 * width), packed, weights}, {types}},
      {SPW_BLEND, {in, in}, {{"scale", 1}}},
      {SPW_DELTA_NET,
       {in, floats(tokens, channels), in, per_head, per_head,
        floats(4, spw_delta_state_floats(channels, 4, heads, 32, 64)), spw::integers(nullptr, 1, 8),
        floats(channels, 4), floats(1, heads), floats(1, heads), floats(1, 64)},
       {{"key_size", 32}, {"value_size", 64}}},
      {SPW_ATTENTION,
       {in, in, keys, keys, cache, indices, spw::integers(nullptr, 1, 8),
        spw::integers(nullptr, 1000), floats(1, 32)},
       {{"head_size", 64},
        {"scale", 0.125},
        {"slot_bound", static_cast<double>(spw::round_up(4 * tokens + width, 256))}}}};
}

void expect_refusal(KernelSet& kernels, const spw::Operation& operation, std::string_view flaw) {
  try {
    kernels.check(operation.view());
  } catch (const Failure& failure) {
    if (failure.status() == SPW_UNSUPPORTED && failure.what()[0] != '\0') return;
    fail("{} with {} got status {} and \"{}\", not SPW_UNSUPPORTED and a reason", operation.name,
         flaw, failure.status(), failure.what());
  }
  fail("{} with {} was accepted", operation.name, flaw);
}

void refuses_the_unknown(KernelSet& kernels) {
  for (const spw::Operation& valid : valid_operations(3)) {
    kernels.check(valid.view());
    spw::Operation changed = valid;
    changed.name = "operation_of_the_future";
    expect_refusal(kernels, changed, "an unknown name");
    changed = valid;
    changed.attributes.push_back({"attribute_of_the_future", 1});
    expect_refusal(kernels, changed, "an unknown attribute");
    changed = valid;
    changed.operands.resize(SPW_ATTENTION_SINKS + 1, spw::absent);
    changed.operands.push_back(valid.operands[0]);
    expect_refusal(kernels, changed, "an unknown operand");
    for (size_t index = 0; index < valid.operands.size(); ++index) {
      changed = valid;
      changed.operands[index].type = 63;
      expect_refusal(kernels, changed, fmt::format("operand {} of an unknown type", index));
    }
  }
}

void refuses_the_malformed(KernelSet& kernels) {
  const std::vector<spw::Operation> operations = valid_operations(3);
  for (const spw::Operation& valid : operations) {
    spw::Operation changed = valid;
    changed.operands.pop_back();
    expect_refusal(kernels, changed, "its last operand missing");
    changed = valid;
    changed.operands[0].rows += 1;
    expect_refusal(kernels, changed, "an output of too many rows");
    changed = valid;
    changed.operands[0].columns += 32;
    expect_refusal(kernels, changed, "an output of 32 more columns");
  }
  spw::Operation embed = operations.front();
  embed.attributes[0].value = 63;
  expect_refusal(kernels, embed, "an unknown weight type");
  spw::Operation top_k = operations[2];
  top_k.attributes[0].value = 0;
  expect_refusal(kernels, top_k, "a scale of 0");
  top_k = operations[2];
  top_k.operands[SPW_TOP_K_IN].columns = 39;
  expect_refusal(kernels, top_k, "k = 40 of 39 columns");
  spw::Operation attention = operations.back();
  attention.operands[SPW_ATTENTION_FREQUENCIES].columns = 33;
  expect_refusal(kernels, attention, "33 rotary pairs in a head of 64");
  attention = operations.back();
  attention.attributes[0].value = 0;
  expect_refusal(kernels, attention, "a head size of 0");
}

void sizes_never_shrink(KernelSet& kernels) {
  // The scratch of each operation, and then the packed size.
  const auto sizes = [&](uint64_t tokens, uint64_t width) {
    std::vector<uint64_t> result;
    for (const spw::Operation& operation : valid_operations(tokens, width)) {
      result.push_back(kernels.scratch_bytes(operation.view()));
    }
    result.push_back(kernels.packed_bytes(tokens, width, sample_types));
    return result;
  };
  for (const uint64_t width : {512, 4096}) {
    for (uint64_t tokens = 1; tokens < 5000; tokens += 1 + tokens / 64) {
      const std::vector<uint64_t> base = sizes(tokens, width);
      for (const auto& grown : {sizes(tokens + 1 + tokens / 64, width), sizes(tokens, 2 * width)}) {
        for (size_t i = 0; i < base.size(); ++i) {
          if (grown[i] >= base[i]) continue;
          fail("the {} shrinks from {} to {} bytes as [{}, {}] grows",
               i + 1 < base.size() ? fmt::format("scratch of {}", valid_operations(1)[i].name)
                                   : "packed size",
               base[i], grown[i], tokens, width);
        }
      }
    }
  }
}

}  // namespace

KernelCases refusal_cases() {
  return {{"RefusesUnknownNamesOperandsAndAttributes", refuses_the_unknown},
          {"RefusesShapesThatDoNotFit", refuses_the_malformed},
          {"SizesNeverShrinkAsShapesGrow", sizes_never_shrink}};
}

}  // namespace spillway::conformance
