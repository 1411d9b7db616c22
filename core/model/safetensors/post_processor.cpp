// The tokens that tokenizer.json puts around a text.
#include "model/safetensors/parts.hpp"

namespace spillway {

namespace {

void add_frame(const JsonValue& processor, TextFrame& frame) {
  const std::string_view type = processor["type"].text_or("ByteLevel");
  if (type == "Sequence") {
    for (const JsonValue& step : processor["processors"].items()) add_frame(step, frame);
  } else if (type == "TemplateProcessing") {
    bool after_text = false;
    for (const JsonValue& piece : processor["single"].items()) {
      if (piece["Sequence"]) {
        if (after_text) processor["single"].unsupported("It may have the text only once.");
        after_text = true;
        continue;
      }
      const JsonValue name = piece["SpecialToken"]["id"];
      const JsonValue ids = processor["special_tokens"][name.get<std::string_view>()]["ids"];
      if (!ids) ids.reject("a list");
      std::optional<int64_t>& place = after_text ? frame.trailing : frame.leading;
      for (const JsonValue& id : ids.items()) {
        if (place) name.unsupported("At most one token may go before the text, and one after it.");
        place = id.get<int64_t>();
      }
    }
  } else if (type != "ByteLevel") {
    processor["type"].unsupported("Supported: TemplateProcessing, ByteLevel.");
  }
}

}  // namespace

TextFrame text_frame_of(const JsonValue& tokenizer) {
  TextFrame frame;
  add_frame(tokenizer["post_processor"], frame);
  return frame;
}

}  // namespace spillway
