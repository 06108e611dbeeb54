// The matchers of the specialised kernels, in descending order of priority.
#include "engine/planner/planning_context.h"
#include "engine/steps/convolution.h"
#include "engine/steps/forests.h"
#include "engine/steps/hash_join.h"
#include "engine/steps/matmul.h"
#include "engine/steps/top_k.h"

namespace oi {

void SelectSpecializedKernels(PlanningContext& context) {
  SelectForestKernels(context);
  SelectAttentionKernels(context);
  SelectMaxSimKernels(context);
  SelectTopKKernels(context);
  SelectHashJoinKernels(context);
  SelectQuantizedGemmKernels(context);
  SelectExpertKernels(context);
  SelectConvolutionKernels(context);
  SelectGemmKernels(context);
}

}  // namespace oi
