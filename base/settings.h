// Formats settings and diagnostics in the syntax of the interface that the user calls.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/error.h"

namespace oi {

enum class Interface : uint8_t { kCpp, kCommandLine, kPython };

// The interface of the process, which a front end sets at startup. The default is kCpp.
Interface GetInterface();
void SetInterface(Interface interface);

// For {"dims", "a + b", "128"}, returns `Options::dims = {{"a + b", 128}}`, `--dim 'a + b=128'` or
// `dims={"a + b": 128}`. Adjacent entries of one map are merged.
std::string FormatSettings(std::span<const Setting> settings, Interface interface = GetInterface());
std::string FormatSetting(const Setting& setting, Interface interface = GetInterface());

// Returns "CONTEXT: CONTEXT: CAUSE; FIX, FIX, or FIX".
std::string FormatDiagnostic(const Diagnostic& diagnostic, Interface interface = GetInterface());

}  // namespace oi
