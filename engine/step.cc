#include "engine/step.h"

namespace oi {
namespace {

bool AreStridesEqual(const Strides& a, const Strides& b, const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

}  // namespace

bool IsRowMajor(const View& view, const Shape& shape) {
  return AreStridesEqual(view.strides, ComputeRowMajorStrides(shape), shape);
}

bool IsSameMemory(const View& a, const View& b, const Shape& shape) {
  return a.buffer == b.buffer && a.offset == b.offset && a.document_stride == b.document_stride &&
         AreStridesEqual(a.strides, b.strides, shape);
}

}  // namespace oi
