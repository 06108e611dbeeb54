#include "importer/diagnostic_list.h"

namespace oi {

void DiagnosticList::AddError(const Error& error) {
  const std::vector<std::string> lines = error.diagnostics();
  for (size_t i = 0; i < lines.size(); ++i) {
    if (seen_.insert(lines[i]).second) diagnostics_.push_back(error.details()[i]);
  }
}

}  // namespace oi
