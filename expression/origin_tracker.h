#pragma once

#include "expression/node.h"

namespace oi {

// Tracks the ONNX node that is being lowered or rewritten, which becomes the origin of new nodes.
class OriginTracker {
 public:
  OriginId current() const { return current_; }
  void set_current(OriginId origin) { current_ = origin; }

 private:
  OriginId current_ = kNoOrigin;
};

}  // namespace oi
