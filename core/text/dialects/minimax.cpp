// MiniMax M2: <minimax:tool_call> holds each call as
//
//   <invoke name="f">\n<parameter name="key">value</parameter>\n</invoke>
//
// M3 has no JSON: objects and lists are elements too. One token comes before every tag.
//
//   <tool_call>\n<invoke name="f"><key><item>1</item><item>2</item></key></invoke>\n</tool_call>
#include <algorithm>
#include <nlohmann/json.hpp>

#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"
#include "text/dialects/unfinished_call.hpp"
#include "text/dialects/xml_calls.hpp"
#include "text/marked_text.hpp"

namespace spillway {
namespace {

struct Element {
  std::string tag;        // between its brackets
  std::string_view text;  // up to the next tag
  std::vector<Element> children;
};

// A call's elements, as far as they are written.
struct ElementTree {
  std::vector<Element> invokes;
  size_t unclosed = 0;  // the last one, its last child, and so on
};

// The token sets tags apart from text, so a closing one need not spell its name right.
std::optional<ElementTree> elements_in(std::string_view text, const std::string& prefix) {
  Element root;
  std::vector<Element*> open = {&root};
  while (take(text, prefix)) {
    const size_t end = std::min(text.find(prefix), text.size());
    std::string_view part = text.substr(0, end);
    text.remove_prefix(end);
    const std::string tag = unmarked(take_until(part, ">").value_or(""));
    if (tag.starts_with("</")) {
      if (open.size() == 1 || !trimmed(part).empty()) return std::nullopt;
      open.pop_back();
      continue;
    }
    Element& parent = *open.back();
    if (!tag.starts_with('<') || !trimmed(parent.text).empty() || open.size() > max_json_depth) {
      return std::nullopt;
    }
    parent.children.push_back({tag.substr(1), part, {}});
    open.push_back(&parent.children.back());
  }
  if (!trimmed(text).empty()) return std::nullopt;
  return ElementTree{std::move(root.children), open.size() - 1};
}

// Empty if the element is no call.
std::string_view invoked_name(const Element& invoke) {
  std::string_view tag = invoke.tag;
  return take(tag, "invoke name=") && trimmed(invoke.text).empty() ? unquoted(tag) : "";
}

bool holds_items(const Element& element, const ValueSchema& schema) {
  const JsonTypes types = schema.types();
  const auto is_item = [](const Element& child) { return child.tag == "item"; };
  return (types.contains("array") || !types.contains("object")) &&
         std::ranges::all_of(element.children, is_item);
}

// An element with nothing in it may be of four types.
Json leaf_value(std::string_view text, const JsonTypes& types) {
  if (trimmed(text).empty()) {
    if (types.contains("array")) return Json::array();
    if (types.contains("object")) return Json::object();
    if (types.contains("null") && !types.contains("string")) return nullptr;
  }
  return typed_value(types, text);
}

Json element_value(const Element& element, const ValueSchema& schema);

Json element_object(const Element& element, const ValueSchema& schema) {
  Json object = Json::object();
  for (const Element& child : element.children) {
    object[child.tag] = element_value(child, schema.property(child.tag));
  }
  return object;
}

Json element_value(const Element& element, const ValueSchema& schema) {
  if (element.children.empty()) return leaf_value(element.text, schema.types());
  if (!holds_items(element, schema)) return element_object(element, schema);
  Json list = Json::array();
  for (const Element& child : element.children) {
    list.push_back(element_value(child, schema.item(list.size())));
  }
  return list;
}

std::vector<ToolCall> read_m3_calls(std::string_view text, CallEnd end, const ReplyFormat& format) {
  const auto tree = elements_in(text, format.marker(format.dialect.tag_prefix));
  if (!tree || tree->unclosed > (end == CallEnd::certain ? 1U : 0U)) return {};
  std::vector<ToolCall> calls;
  for (const Element& invoke : tree->invokes) {
    const std::string_view name = invoked_name(invoke);
    auto call = call_of(name, element_object(invoke, ValueSchema(format.function(name))));
    if (!call) return {};
    calls.push_back(std::move(*call));
  }
  return calls;
}

std::string close_m3_call(std::string_view text, const ReplyFormat& format) {
  const std::string prefix = format.marker(format.dialect.tag_prefix);
  // Up to the tag that is being written, if there is one.
  std::string_view last = text;
  const auto before = take_until_last(last, prefix);
  if (before && last.find('>') == std::string_view::npos) text = *before;
  const auto tree = elements_in(text, prefix);
  if (!tree || tree->unclosed < 2) return {};

  const Element* element = &tree->invokes.back();
  ValueSchema schema(format.function(invoked_name(*element)));
  for (size_t depth = 1; depth < tree->unclosed; ++depth) {
    schema = depth > 1 && holds_items(*element, schema)
                 ? schema.item(element->children.size() - 1)
                 : schema.property(element->children.back().tag);
    element = &element->children.back();
  }
  if (!element->children.empty()) return {};
  const std::string closed = close_argument(schema.types(), element->text, {&prefix, 1});
  if (closed.empty()) return {};
  std::string whole = std::string(text.substr(0, text.size() - element->text.size())) + closed;
  for (size_t depth = 0; depth < tree->unclosed; ++depth) whole += prefix + "</>";
  return whole;
}

void adapt_for_m3(Json& variables) {
  const Json& thinks = member(variables, "enable_thinking");
  if (thinks.is_boolean())
    variables.emplace("thinking_mode", thinks == true ? "enabled" : "disabled");
}

}  // namespace

Dialect minimax_m2_dialect() {
  return {.family = Dialect::Family::minimax_m2,
          .call_open = "<minimax:tool_call>",
          .call_close = "</minimax:tool_call>",
          .read_calls = read_invokes,
          .close_call = close_invoke};
}

// An answer without a thought starts with the closing marker.
Dialect minimax_m3_dialect() {
  return {.family = Dialect::Family::minimax_m3,
          .think_open = "<mm:think>",
          .think_close = "</mm:think>",
          .think_padding = "",
          .thinks_anywhere = true,
          .call_open = "]<]minimax[>[<tool_call>",
          .call_close = "]<]minimax[>[</tool_call>",
          .tag_prefix = "]<]minimax[>[",
          .read_calls = read_m3_calls,
          .close_call = close_m3_call,
          .adapt = adapt_for_m3};
}

}  // namespace spillway
