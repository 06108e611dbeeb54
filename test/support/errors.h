#pragma once

#include <string>

#include "base/error.h"

namespace oi {

// Returns the message of the Error that `action` throws, or "no error".
template <typename Action>
std::string CaptureErrorMessage(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace oi
