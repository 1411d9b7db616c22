#include "output_list.hpp"

namespace spillway::api {

namespace {

int32_t code_of(Ending::Reason reason) {
  if (reason == Ending::Reason::stop) return SPW_ENDING_STOP;
  return reason == Ending::Reason::length ? SPW_ENDING_LENGTH : SPW_ENDING_ERROR;
}

spw_output view_of(const Output& output, const spw_output* next) {
  spw_output view{.size = sizeof view,
                  .ending = SPW_ENDING_NONE,
                  .next = next,
                  .request = output.request,
                  .tokens = output.tokens.data(),
                  .token_count = output.tokens.size(),
                  .text = output.text.c_str(),
                  .text_bytes = output.text.size(),
                  .error = ""};
  if (const auto& ending = output.ending) {
    view.ending = code_of(ending->reason);
    view.error = ending->error.c_str();
    view.prompt_tokens = ending->prompt_tokens;
    view.cached_tokens = ending->cached_tokens;
    view.generated_tokens = ending->generated_tokens;
  }
  return view;
}

}  // namespace

const spw_output* OutputList::replace(std::vector<Output> outputs) {
  outputs_ = std::move(outputs);
  views_.resize(outputs_.size());
  const spw_output* head = nullptr;
  for (size_t i = outputs_.size(); i-- > 0;) {
    views_[i] = view_of(outputs_[i], head);
    head = &views_[i];
  }
  return head;
}

}  // namespace spillway::api
