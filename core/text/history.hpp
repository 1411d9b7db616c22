#pragma once

#include "text/dialect.hpp"
#include "text/template_probe.hpp"

namespace spillway {

// Turns plain messages into a history that the probed template accepts and shows in full.
Json fit_history(Json messages, const TemplateProbe& probe, const Dialect& dialect);

}  // namespace spillway
