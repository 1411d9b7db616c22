#include "text/history.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "text/dialects/call_text.hpp"
#include "text/messages.hpp"

namespace spillway {
namespace {

using Messages = Json::array_t;

// Stands for the turn that the assistant never took. Some templates refuse an empty one.
constexpr std::string_view acknowledgement = "OK.";

Json make_message(std::string_view role, std::string_view content = "") {
  return {{"role", role}, {"content", content}};
}

bool is_system(const Json& message) { return has_role(message, "system"); }
bool is_user(const Json& message) { return has_role(message, "user"); }
bool is_result(const Json& message) { return has_role(message, "tool"); }
bool has_several_calls(const Json& message) { return member(message, "tool_calls").size() > 1; }
bool has_preamble(const Json& message) {
  return has_calls(message) && !text_at(message, "content").empty();
}
// Qwen's templates take a user's message in these tags for a tool's.
bool is_question(const Json& message) {
  return is_user(message) && !trimmed(text_at(message, "content")).starts_with("<tool_response>");
}

// Each step changes the history only if it has the shape in question and the template fails on it.
class HistoryFitter {
 public:
  HistoryFitter(Messages messages, const TemplateProbe& probe, const Dialect& dialect)
      : messages_(std::move(messages)), probe_(probe), dialect_(dialect) {}

  Messages fit() && {
    order_results();
    // Nothing can be learnt of a template that does not show the simplest history.
    if (!probe_.shows("u")) return std::move(messages_);

    join_opening_system_messages();
    if (has_later_system_message() && !probe_.shows("suasu")) gather_system_messages();

    const bool native_calls = !(any(has_calls) || any(is_result)) || probe_.shows("uct");
    if (!native_calls) write_calls_as_text();
    if (any(is_result) && !(native_calls && probe_.shows("uat"))) {
      write_results_as_text(/*only_strays=*/native_calls);
    }
    if (any(has_several_calls) && !probe_.shows("udtt")) separate_calls();

    if (any(is_empty_answer) && !probe_.shows("ueu")) std::erase_if(messages_, is_empty_answer);
    const bool alternates = !probe_.shows("uu");
    if (alternates) join_neighbours();
    if (any(has_preamble) && !probe_.shows("upt")) separate_preambles();
    if (needs_opening_question(alternates)) {
      messages_.insert(std::ranges::find_if_not(messages_, is_system), make_message("user"));
    }
    if (alternates) fill_missing_turns();

    if (is_system(messages_.front())) place_system_message();
    return std::move(messages_);
  }

 private:
  bool any(bool (*holds)(const Json&)) const { return std::ranges::any_of(messages_, holds); }

  // Most templates show no ids, so only its place tells which call a result answers.
  void order_results() {
    for (auto message = messages_.begin(); message != messages_.end(); ++message) {
      if (!has_calls(*message)) continue;
      std::map<std::string_view, size_t> places;
      for (const Json& call : member(*message, "tool_calls")) {
        places.emplace(text_at(call, "id"), places.size());
      }
      const auto place = [&](const Json& result) {
        const auto found = places.find(text_at(result, "tool_call_id"));
        return found != places.end() ? found->second : places.size();
      };
      std::stable_sort(
          message + 1, std::find_if_not(message + 1, messages_.end(), is_result),
          [&](const Json& one, const Json& other) { return place(one) < place(other); });
    }
  }

  void join_opening_system_messages() {
    const auto end = std::ranges::find_if_not(messages_, is_system);
    if (end == messages_.begin()) return;
    for (auto later = messages_.begin() + 1; later != end; ++later) {
      append_paragraph(messages_.front()["content"], text_at(*later, "content"));
    }
    messages_.erase(messages_.begin() + 1, end);
  }

  bool has_later_system_message() const {
    return !messages_.empty() && std::any_of(messages_.begin() + 1, messages_.end(), is_system);
  }

  void gather_system_messages() {
    // Those that follow the last answer are what the next one replies to, so they stay there.
    const auto last = std::find_if_not(messages_.rbegin(), messages_.rend(), is_system);
    if (is_answer(*last)) {
      for (auto later = last.base(); later != messages_.end(); ++later) (*later)["role"] = "user";
    }
    std::stable_partition(messages_.begin(), messages_.end(), is_system);
    join_opening_system_messages();
  }

  void write_calls_as_text() {
    for (Json& message : messages_) {
      if (!has_calls(message)) continue;
      for (const Json& call : std::exchange(message["tool_calls"], {})) {
        const std::string text = json_text(call["function"]);
        append_paragraph(message["content"], dialect_.call_close.empty()
                                                 ? text
                                                 : fmt::format("{}\n{}\n{}", dialect_.call_open,
                                                               text, dialect_.call_close));
      }
      message.erase("tool_calls");
    }
  }

  // A stray result is one whose call the client has cut from the history.
  void write_results_as_text(bool only_strays) {
    bool after_calls = false;
    for (Json& message : messages_) {
      if (!is_result(message)) {
        after_calls = has_calls(message);
      } else if (!only_strays || !after_calls) {
        message =
            make_message("user", fmt::format("Tool result:\n{}", text_at(message, "content")));
      }
    }
  }

  // Each call gets a message of its own, and then its result.
  void separate_calls() {
    Messages all = std::exchange(messages_, {});
    for (auto next = all.begin(); next != all.end();) {
      Json message = std::move(*next++);
      if (!has_several_calls(message)) {
        messages_.push_back(std::move(message));
        continue;
      }
      std::multiset<std::string> answered;
      for (auto result = next; result != all.end() && is_result(*result); ++result) {
        answered.emplace(text_at(*result, "tool_call_id"));
      }
      for (Json& call : std::exchange(message["tool_calls"], {})) {
        const std::string id(text_at(call, "id"));
        message["tool_calls"].push_back(std::move(call));
        messages_.push_back(std::exchange(message, make_message("assistant")));
        if (answered.extract(id)) messages_.push_back(std::move(*next++));
      }
    }
  }

  // Two messages of the user become one, and so do an answer and the assistant's next message.
  void join_neighbours() {
    for (Json& message : std::exchange(messages_, {})) {
      const bool joins = !messages_.empty() && messages_.back()["role"] == message["role"] &&
                         (is_user(messages_.back()) || is_answer(messages_.back()));
      if (!joins) {
        messages_.push_back(std::move(message));
        continue;
      }
      Json& joined = messages_.back();
      for (const char* key : {"content", "reasoning_content"}) {
        if (message.contains(key)) append_paragraph(joined[key], text_at(message, key));
      }
      if (has_calls(message)) joined["tool_calls"] = std::move(message["tool_calls"]);
    }
  }

  // What an answer says before its calls becomes a message of its own.
  void separate_preambles() {
    for (Json& message : std::exchange(messages_, {})) {
      if (has_preamble(message)) {
        messages_.push_back(make_message("assistant", text_at(message, "content")));
        message["content"] = "";
      }
      messages_.push_back(std::move(message));
    }
  }

  bool needs_opening_question(bool alternates) const {
    if (messages_.empty()) return true;
    const auto first = std::ranges::find_if_not(messages_, is_system);
    if (first != messages_.end() && is_user(*first)) {
      return !alternates && !any(is_question) && !probe_.shows("s");
    }
    if (alternates || (!any(is_question) && !probe_.shows("s"))) return true;
    if (first == messages_.end()) return false;
    // With tools, Llama's templates take any first message for the user's, and hide its calls.
    return !probe_.shows("au") || (probe_.shows("uct") && !probe_.shows("ctu"));
  }

  // Questions and answers must alternate. Calls and results lie between the two.
  void fill_missing_turns() {
    bool asked = false;
    for (Json& message : std::exchange(messages_, {})) {
      if (is_user(message) && asked)
        messages_.push_back(make_message("assistant", acknowledgement));
      if (has_role(message, "assistant") && !asked) messages_.push_back(make_message("user"));
      if (!is_system(message) && !is_result(message)) asked = !is_answer(message);
      messages_.push_back(std::move(message));
    }
  }

  // Some templates have no system role. Mistral Nemo's puts it into the last message, but only if
  // that is the user's.
  void place_system_message() {
    if (!any(is_user)) return;
    Json* question = nullptr;
    if (!probe_.shows("su")) {
      question = &*std::ranges::find_if(messages_, is_user);
    } else if (!is_user(messages_.back()) && !probe_.shows("sua")) {
      question = &*std::find_if(messages_.rbegin(), messages_.rend(), is_user);
    } else {
      return;
    }
    append_paragraph(messages_.front()["content"], text_at(*question, "content"));
    (*question)["content"] = std::move(messages_.front()["content"]);
    messages_.erase(messages_.begin());
  }

  Messages messages_;
  const TemplateProbe& probe_;
  const Dialect& dialect_;
};

}  // namespace

Json fit_history(Json messages, const TemplateProbe& probe, const Dialect& dialect) {
  return HistoryFitter(std::move(messages.get_ref<Messages&>()), probe, dialect).fit();
}

}  // namespace spillway
