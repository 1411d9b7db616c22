// What a kernel set says about operations without running them. No operand here has an address.
#include <algorithm>

#include "conformance/kernels_suite.hpp"

namespace spillway::conformance {
namespace {

constexpr uint64_t sample_types = uint64_t{1} << SPW_TYPE_Q4_K | uint64_t{1} << SPW_TYPE_F32;

// One valid operation of each name. All shapes grow with `tokens`.
std::vector<spw::Operation> valid_operations(const Samples& samples, uint64_t tokens,
                                             uint64_t width = 512) {
  const auto floats = std::bind_front(spw::floats, nullptr);
  const spw_operand in = floats(tokens, width);
  const spw_operand keys = floats(tokens, 128);
  const spw_operand indices = spw::integers(nullptr, tokens);
  const spw_operand packed{nullptr, tokens, width, 0, SPW_TYPE_PACKED};
  const spw_operand weights{nullptr, 2 * width, width, width / 256 * sizeof(spw::Q4_K),
                            SPW_TYPE_Q4_K};
  const spw_operand cache{nullptr, 1000, SPW_PAGE_SLOTS,
                          SPW_PAGE_SLOTS * spw_kv_slot_bytes(SPW_TYPE_KV_F16, 2, 64),
                          SPW_TYPE_KV_F16};
  const spw_attribute types{"weight_types", sample_types};
  std::vector<spw::Operation> operations{
      {SPW_EMBED, {in, {nullptr, tokens, 1, 8, SPW_TYPE_ADDRESS}}, {{"type", SPW_TYPE_Q4_K}}},
      {SPW_SELECT, {in, in, indices}, {}},
      {SPW_TOP_K, {floats(tokens, 40), spw::integers(nullptr, tokens, 40), in}, {{"scale", 1}}},
      {SPW_PACK, {packed, in}, {types}},
      {SPW_RMS_NORM, {packed, in, floats(1, width)}, {types, {"epsilon", 1e-5}}},
      {SPW_GLU, {packed, in, in}, {types}},
      {SPW_PROJECT, {floats(tokens, 2 * width), packed, weights}, {types}},
      {SPW_BLEND, {in, in}, {{"scale", 1}}},
      {SPW_ATTENTION,
       {in, in, keys, keys, cache, indices, spw::integers(nullptr, 1, 8),
        spw::integers(nullptr, 1000), floats(1, 32)},
       {{"head_size", 64},
        {"scale", 0.125},
        {"slot_bound", static_cast<double>(spw::round_up(4 * tokens + width, 256))}}}};
  for (const auto sample : samples) operations.push_back(sample(tokens, width));
  return operations;
}

void expect_refusal(KernelSet& kernels, spw::Operation operation, std::string_view flaw,
                    const std::function<void(spw::Operation&)>& spoil) {
  spoil(operation);
  spw_error error{};
  const spw_status status = spw::guard(&error, [&] { kernels.check(operation.view()); });
  if (status == SPW_OK) fail("{} with {} was accepted", operation.name, flaw);
  if (status == SPW_UNSUPPORTED && error.message[0] != '\0') return;
  fail("{} with {} got status {} and \"{}\", not SPW_UNSUPPORTED and a reason", operation.name,
       flaw, status, error.message);
}

}  // namespace

void add_refusal_cases(KernelSuite& suite) {
  const Samples samples = suite.samples;

  suite.add("RefusesUnknownNamesOperandsAndAttributes", [=](KernelSet& kernels) {
    for (const spw::Operation& valid : valid_operations(samples, 3)) {
      kernels.check(valid.view());
      expect_refusal(kernels, valid, "an unknown name",
                     [](auto& it) { it.name = "operation_of_the_future"; });
      expect_refusal(kernels, valid, "an unknown attribute", [](auto& it) {
        it.attributes.push_back({"attribute_of_the_future", 1});
      });
      expect_refusal(kernels, valid, "an unknown operand", [&](auto& it) {
        it.operands.resize(SPW_ATTENTION_SINKS + 1, spw::absent);
        it.operands.push_back(valid.operands[0]);
      });
      for (size_t index = 0; index < valid.operands.size(); ++index) {
        expect_refusal(kernels, valid, fmt::format("operand {} of an unknown type", index),
                       [&](auto& it) { it.operands[index].type = 63; });
      }
    }
  });

  suite.add("RefusesShapesThatDoNotFit", [=](KernelSet& kernels) {
    const std::vector<spw::Operation> operations = valid_operations(samples, 3);
    for (const spw::Operation& valid : operations) {
      expect_refusal(kernels, valid, "its last operand missing",
                     [](auto& it) { it.operands.pop_back(); });
      expect_refusal(kernels, valid, "an output of too many rows",
                     [](auto& it) { it.operands[0].rows += 1; });
      expect_refusal(kernels, valid, "an output of 32 more columns",
                     [](auto& it) { it.operands[0].columns += 32; });
    }
    const auto named = [&](std::string_view name) {
      return *std::ranges::find(operations, name, &spw::Operation::name);
    };
    expect_refusal(kernels, named(SPW_EMBED), "an unknown weight type",
                   [](auto& it) { it.attributes[0].value = 63; });
    expect_refusal(kernels, named(SPW_TOP_K), "a scale of 0",
                   [](auto& it) { it.attributes[0].value = 0; });
    expect_refusal(kernels, named(SPW_TOP_K), "k = 40 of 39 columns",
                   [](auto& it) { it.operands[SPW_TOP_K_IN].columns = 39; });
    expect_refusal(kernels, named(SPW_ATTENTION), "33 rotary pairs in a head of 64",
                   [](auto& it) { it.operands[SPW_ATTENTION_FREQUENCIES].columns = 33; });
    expect_refusal(kernels, named(SPW_ATTENTION), "a head size of 0",
                   [](auto& it) { it.attributes[0].value = 0; });
  });

  suite.add("SizesNeverShrinkAsShapesGrow", [=](KernelSet& kernels) {
    // The scratch of each operation, and then the packed size.
    const auto sizes = [&](uint64_t tokens, uint64_t width) {
      std::vector<uint64_t> result;
      for (const spw::Operation& operation : valid_operations(samples, tokens, width)) {
        result.push_back(kernels.scratch_bytes(operation.view()));
      }
      result.push_back(kernels.packed_bytes(tokens, width, sample_types));
      return result;
    };
    for (const uint64_t width : {512, 4096}) {
      for (uint64_t tokens = 1; tokens < 5000; tokens += 1 + tokens / 64) {
        const std::vector<uint64_t> base = sizes(tokens, width);
        for (const auto& grown :
             {sizes(tokens + 1 + tokens / 64, width), sizes(tokens, 2 * width)}) {
          for (size_t i = 0; i < base.size(); ++i) {
            if (grown[i] >= base[i]) continue;
            fail("the {} shrinks from {} to {} bytes as [{}, {}] grows",
                 i + 1 < base.size()
                     ? fmt::format("scratch of {}", valid_operations(samples, 1)[i].name)
                     : "packed size",
                 base[i], grown[i], tokens, width);
          }
        }
      }
    }
  });
}

}  // namespace spillway::conformance
