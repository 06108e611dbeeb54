#include "engine/steps/port_layout.h"

#include <algorithm>
#include <span>

namespace oi {

PortLayout::PortLayout(const Port& port, BufferId first_buffer) {
  const Strides strides = ComputeRowMajorStrides(port.shape);
  for (size_t axis = 0; axis < port.size_ports.size(); ++axis) {
    const int size_port = port.size_ports[axis];
    axes_.push_back({port.shape[axis], strides[axis],
                     size_port == Port::kStaticSize ? kNoBuffer : first_buffer + size_port});
  }
  while (!axes_.empty() && axes_.back().size_buffer == kNoBuffer) axes_.pop_back();
  inner_cells_ = CountCells({port.shape.begin() + axes_.size(), port.shape.end()});
}

int64_t PortLayout::Axis::GetSize(std::byte* const* buffers) const {
  if (size_buffer == kNoBuffer) return max_size;
  return std::clamp<int64_t>(*reinterpret_cast<const int64_t*>(buffers[size_buffer]), 0, max_size);
}

int64_t PortLayout::CountElements(std::byte* const* buffers) const {
  int64_t count = inner_cells_;
  for (const Axis& axis : axes_) count *= axis.GetSize(buffers);
  return count;
}

void PortLayout::ForEachRun(std::byte* const* buffers, RunVisitor visit) const {
  const int64_t element_count = CountElements(buffers);
  const int64_t run_length = inner_cells_ * (is_static() ? 1 : axes_.back().GetSize(buffers));
  for (int64_t element = 0; element < element_count; element += run_length) {
    int64_t cell = 0;
    int64_t run = element / run_length;
    for (size_t axis = axes_.size(); axis-- > 1;) {
      const Axis& outer = axes_[axis - 1];
      cell += run % outer.GetSize(buffers) * outer.stride;
      run /= outer.GetSize(buffers);
    }
    visit(element, cell, run_length);
  }
}

}  // namespace oi
