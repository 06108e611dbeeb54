#include "api/size_ports.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace onnx_import {
namespace {

bool IsDynamicAxis(const oi::Port& port, size_t axis) {
  return !port.size_ports.empty() && port.size_ports[axis] != oi::Port::kStaticSize;
}

size_t CountDynamicAxes(const oi::Port& port) {
  return port.size_ports.size() - std::ranges::count(port.size_ports, oi::Port::kStaticSize);
}

oi::Error MakeSizeError(const std::string& dimension, int64_t size, int64_t max_size,
                        int64_t other_size) {
  constexpr auto kCode = oi::ErrorCode::kInvalidInput;
  if (size > max_size) return MakeSizeBoundError(dimension, size, max_size);
  if (size < 1) {
    return oi::MakeError(kCode, "dimension {} has size {}, but a run-time size must be at least 1",
                         oi::Quoted(dimension), size);
  }
  return oi::MakeError(kCode, "dimension {} has size {}, but {} in a preceding input or axis",
                       oi::Quoted(dimension), size, other_size);
}

}  // namespace

SizePorts::SizePorts(std::span<const oi::Port> ports) : ports_(ports) {
  for (const oi::Port& port : ports) sizes_.emplace_back(port.is_size ? kChunkSize : 0);
}

void SizePorts::StartChunk(size_t first, size_t count) {
  first_ = first;
  count_ = count;
  for (std::vector<int64_t>& sizes : sizes_) {
    std::fill_n(sizes.begin(), std::min(count, sizes.size()), 0);
  }
}

void SizePorts::LoadSizes(size_t port_index, std::span<const int64_t> axis_sizes, bool per_query) {
  const oi::Port& port = ports_[port_index];
  size_t next = first_ * CountDynamicAxes(port);
  for (size_t document = 0; document < count_; ++document) {
    for (size_t axis = 0; axis < port.size_ports.size(); ++axis) {
      if (!IsDynamicAxis(port, axis)) continue;
      const int64_t size = axis_sizes[next++];
      int64_t& stored = sizes_[port.size_ports[axis]][document];
      if (size < 1 || size > port.shape[axis] || (stored != 0 && stored != size)) {
        const oi::Error error =
            MakeSizeError(ports_[port.size_ports[axis]].name, size, port.shape[axis], stored)
                .AddContext(oi::ContextKind::kInput, port.name);
        throw per_query
            ? error
            : error.AddContext(oi::ContextKind::kDocument, std::to_string(first_ + document));
      }
      stored = size;
    }
  }
}

void SizePorts::StoreSizes(size_t port_index, std::span<int64_t> axis_sizes) const {
  const oi::Port& port = ports_[port_index];
  size_t next = first_ * CountDynamicAxes(port);
  for (size_t document = 0; document < count_; ++document) {
    for (size_t axis = 0; axis < port.size_ports.size(); ++axis) {
      if (IsDynamicAxis(port, axis)) axis_sizes[next++] = sizes_[port.size_ports[axis]][document];
    }
  }
}

size_t SizePorts::CountElements(size_t port_index) const {
  const oi::Port& port = ports_[port_index];
  size_t total = 0;
  for (size_t document = 0; document < count_; ++document) {
    size_t elements = 1;
    for (size_t axis = 0; axis < port.shape.size(); ++axis) {
      elements *=
          IsDynamicAxis(port, axis) ? sizes_[port.size_ports[axis]][document] : port.shape[axis];
    }
    total += elements;
  }
  return total;
}

oi::Error MakeSizeBoundError(const std::string& dimension, int64_t size, int64_t max_size) {
  return oi::MakeError(oi::ErrorCode::kInvalidInput,
                       "dimension {} has size {}, which exceeds its upper bound of {}",
                       oi::Quoted(dimension), size, max_size)
      .AddFix({"truncate the input"})
      .AddFix("raise the bound with", {"max_dims", dimension, std::to_string(size)});
}

std::vector<size_t> GetDynamicAxes(const oi::Port& port) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < port.shape.size(); ++axis) {
    if (IsDynamicAxis(port, axis)) axes.push_back(axis);
  }
  return axes;
}

}  // namespace onnx_import
