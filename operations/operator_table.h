// Maps operators to their lowerings. Each operator group lists its entries in its own file, and
// operator_table.cc lists the groups.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "operations/intermediate_operation.h"

namespace oi::ops {

// A table entry. It applies from opset `since_version` of its domain until the `since_version` of
// the next entry with the same name.
struct Operator {
  constexpr Operator(const char* name, int since_version, Value (*lower)(Node&))
      : name(name), since_version(since_version), lower_single_output(lower) {}
  constexpr Operator(const char* name, int since_version, DatumList (*lower)(Node&))
      : name(name), since_version(since_version), lower_multiple_outputs(lower) {}
  // An operator that cannot be imported. `unsupported_reason` has the form "cause; fix".
  constexpr Operator(const char* name, int since_version, const char* unsupported_reason)
      : name(name), since_version(since_version), unsupported_reason(unsupported_reason) {}

  DatumList Lower(Node& node) const {
    return lower_single_output != nullptr ? DatumList{lower_single_output(node)}
                                          : lower_multiple_outputs(node);
  }

  const char* name;
  int since_version;
  Value (*lower_single_output)(Node&) = nullptr;
  DatumList (*lower_multiple_outputs)(Node&) = nullptr;
  const char* unsupported_reason = nullptr;
};

using OperatorList = std::span<const Operator>;

struct OperatorGroup {
  const char* domain;  // Empty for ai.onnx.
  const char* title;
  OperatorList operators;
};

std::span<const OperatorGroup> GetOperatorGroups();

// Returns the entry that applies in `opset`. Throws an Error with the reason if it has no lowering.
const Operator& FindOperator(std::string_view domain, std::string_view name, int64_t opset);

// Returns the latest supported opset of `domain`, or 0 if the domain is unknown.
int64_t GetLatestOpset(std::string_view domain);

// Returns the last version up to `opset` in which the operator changed, such as the 13 of
// Gather-13. Returns `opset` for an operator that ONNX does not define.
int64_t GetOperatorVersion(std::string_view domain, std::string_view name, int64_t opset);

}  // namespace oi::ops
