#include "responses/response_writer.hpp"

#include <nlohmann/json.hpp>

#include "text/dialects/call_text.hpp"

namespace spillway {
namespace {

// If the model has given something other than the one string, the tool gets that.
std::string custom_input(const std::string& arguments) {
  const Json parsed = json_in(arguments);
  const Json& input = member(parsed, custom_parameter);
  return input.is_string() ? input.get<std::string>() : arguments;
}

}  // namespace

// The three kinds of text differ only in their names.
struct ResponseWriter::TextForm {
  std::string list;  // the item's member that holds the part
  const char* part_type;
  std::string part_event;
  std::string text_event;

  Json part(const std::string& text) const {
    Json part = {{"type", part_type}, {"text", text}};
    if (text_event == "output_text") part["annotations"] = Json::array();
    return part;
  }
};

ResponseWriter::ResponseWriter(const Query& query, std::string model, ResponsePlan plan,
                               ResponseStore& store, size_t owner)
    : BlockAnswer(query, /*shows_reasoning=*/true),
      model_(std::move(model)),
      plan_(std::move(plan)),
      store_(store),
      owner_(owner) {}

std::string ResponseWriter::opening() {
  const std::string created = event("created", {{"response", envelope("in_progress")}});
  return created + heartbeat();
}

// A comment would not do, since clients time the gaps between events.
std::string ResponseWriter::heartbeat() {
  return event("in_progress", {{"response", envelope("in_progress")}});
}

// Some clients know only the first event, and others only the second.
std::string ResponseWriter::failure(const ApiError& error) {
  Json data = error.body();
  const Json described = data["error"];
  data.update(described);
  data["type"] = "error";
  data["sequence_number"] = sequence_number_++;
  Json failed = envelope("failed");
  failed["error"] = {{"code", error.http_status() == 429 ? "rate_limit_exceeded" : "server_error"},
                     {"message", error.what()}};
  return server_event("error", data) + event("failed", {{"response", std::move(failed)}});
}

Json ResponseWriter::response() const {
  Json response = envelope(cut_short() ? "incomplete" : "completed");
  if (cut_short()) response["incomplete_details"] = {{"reason", "max_output_tokens"}};
  response["usage"] = usage();
  add_timings(response);
  for (size_t index = 0; index < blocks().size(); ++index) {
    // Nothing in free text would show that it is unfinished.
    if (tool_of(blocks()[index]).custom && !blocks()[index].whole) continue;
    response["output"].push_back(describe_item(index, false));
  }
  return response;
}

uint64_t ResponseWriter::kept_bytes() const {
  uint64_t bytes = plan_.messages.size();
  for (const auto& field : plan_.echoed) bytes += field.second.size();
  return bytes;
}

std::string ResponseWriter::open_block() {
  const AnswerBlock& block = blocks().back();
  sent_input_.clear();
  std::string events = event("output_item.added", {{"output_index", last_index()},
                                                   {"item", describe_item(last_index(), true)}});
  if (block.kind == AnswerBlock::Kind::call) return events;
  const TextForm& form = form_of(block);
  return events + item_event(form.part_event + ".added", {{"part", form.part("")}});
}

std::string ResponseWriter::extend_block(const std::string& text) {
  const AnswerBlock& block = blocks().back();
  if (tool_of(block).custom) return custom_input_event();
  const std::string type =
      block.kind == AnswerBlock::Kind::call ? "function_call_arguments" : form_of(block).text_event;
  return item_event(type + ".delta", {{"delta", text}});
}

std::string ResponseWriter::close_block() {
  const AnswerBlock& block = blocks().back();
  std::string events;
  if (block.kind != AnswerBlock::Kind::call) {
    const TextForm& form = form_of(block);
    events = item_event(form.text_event + ".done", {{"text", block.text}});
    events += item_event(form.part_event + ".done", {{"part", form.part(block.text)}});
  } else if (tool_of(block).custom) {
    if (!block.whole) {
      require_cut_short();
      return {};
    }
    events = custom_input_event();
    events += item_event("custom_tool_call_input.done", {{"input", custom_input(block.text)}});
  } else if (block.whole) {
    events = item_event("function_call_arguments.done",
                        {{"name", tool_of(block).name}, {"arguments", block.text}});
  }
  return events + event("output_item.done", {{"output_index", last_index()},
                                             {"item", describe_item(last_index(), false)}});
}

std::string ResponseWriter::finish() {
  Json whole = response();
  if (plan_.stores) {
    StoredResponse stored{.messages = std::move(plan_.messages), .response = json_text(whole)};
    for (const Json& item : whole["output"]) stored.output.push_back(json_text(item));
    store_.put(owner_, id_, std::move(stored));
  }
  if (!streams()) return {};
  return event(cut_short() ? "incomplete" : "completed", {{"response", std::move(whole)}});
}

std::string ResponseWriter::event(const std::string& type, const Json& fields) {
  const std::string name = "response." + type;
  Json data = {{"type", name}, {"sequence_number", sequence_number_++}};
  data.update(fields);
  return server_event(name, data);
}

std::string ResponseWriter::item_event(const std::string& type, Json fields) {
  fields["item_id"] = id_of(last_index());
  fields["output_index"] = last_index();
  if (const AnswerBlock& block = blocks().back(); block.kind != AnswerBlock::Kind::call) {
    fields[form_of(block).list + "_index"] = 0;
  }
  if (type.starts_with("output_text")) fields["logprobs"] = Json::array();
  return event(type, fields);
}

std::string ResponseWriter::custom_input_event() {
  const AnswerBlock& block = blocks().back();
  const Json closed = json_in(block.text + "\"}");
  if (!block.whole && !member(closed, custom_parameter).is_string()) return {};
  std::string input =
      block.whole ? custom_input(block.text) : member(closed, custom_parameter).get<std::string>();
  if (input.size() <= sent_input_.size() || !input.starts_with(sent_input_)) return {};
  const std::string delta = input.substr(sent_input_.size());
  sent_input_ = std::move(input);
  return item_event("custom_tool_call_input.delta", {{"delta", delta}});
}

const ResponseWriter::TextForm& ResponseWriter::form_of(const AnswerBlock& block) const {
  static const TextForm output{"content", "output_text", "content_part", "output_text"};
  static const TextForm reasoning{"content", "reasoning_text", "content_part", "reasoning_text"};
  static const TextForm summary{"summary", "summary_text", "reasoning_summary_part",
                                "reasoning_summary_text"};
  return block.kind == AnswerBlock::Kind::text ? output : plan_.summarizes ? summary : reasoning;
}

ResponseTool ResponseWriter::tool_of(const AnswerBlock& block) const {
  const auto found = plan_.tools.find(block.name);
  const bool offered = block.kind == AnswerBlock::Kind::call && found != plan_.tools.end();
  return offered ? found->second : ResponseTool{block.name};
}

std::string ResponseWriter::id_of(size_t index) const {
  const AnswerBlock& block = blocks()[index];
  if (block.kind == AnswerBlock::Kind::call)
    return item_id(tool_of(block).custom ? "ctc" : "fc", id_, index);
  return item_id(block.kind == AnswerBlock::Kind::text ? "msg" : "rs", id_, index);
}

Json ResponseWriter::describe_item(size_t index, bool opening) const {
  const AnswerBlock& block = blocks()[index];
  Json item = {{"id", id_of(index)},
               {"type", "message"},
               {"status", opening       ? "in_progress"
                          : block.whole ? "completed"
                                        : "incomplete"}};
  if (block.kind == AnswerBlock::Kind::call) {
    const ResponseTool tool = tool_of(block);
    item["type"] = tool.custom ? "custom_tool_call" : "function_call";
    item["call_id"] = item_id("call", id_, index);
    item["name"] = tool.name;
    if (!tool.name_space.empty()) item["namespace"] = tool.name_space;
    item[tool.custom ? "input" : "arguments"] = tool.custom ? custom_input(block.text) : block.text;
    return item;
  }
  if (block.kind == AnswerBlock::Kind::text) {
    item["role"] = "assistant";
  } else {
    item["type"] = "reasoning";
    item["summary"] = Json::array();
  }
  const TextForm& form = form_of(block);
  item[form.list] = opening ? Json::array() : Json::array({form.part(block.text)});
  return item;
}

Json ResponseWriter::envelope(const char* status) const {
  Json response = {{"id", id_},
                   {"object", "response"},
                   {"created_at", created_},
                   {"model", model_},
                   {"status", status},
                   {"error", nullptr},
                   {"incomplete_details", nullptr},
                   {"output", Json::array()},
                   {"usage", nullptr}};
  for (const auto& [name, text] : plan_.echoed) response[name] = verbatim_json(text);
  return response;
}

Json ResponseWriter::usage() const {
  const Ending& counts = ending();
  return {{"input_tokens", counts.prompt_tokens},
          {"input_tokens_details",
           {{"cached_tokens", counts.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", counts.generated_tokens},
          {"output_tokens_details", {{"reasoning_tokens", reasoning_tokens()}}},
          {"total_tokens", counts.prompt_tokens + counts.generated_tokens}};
}

}  // namespace spillway
