#include <gmock/gmock.h>

#include "engine/planner/branch_analysis.h"
#include "test/engine/harness.h"
#include "test/engine/networks.h"

namespace oi::networks {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

// if(outer, if(!inner, first, second), third), where each branch is a layer that reads `shared`.
struct NestedBranches {
  NestedBranches(Stage outer_stage, Stage inner_stage, int64_t width)
      : outer(AddInput(program, {1}, ElementType::kFloat, outer_stage)),
        inner(AddInput(program, {1}, ElementType::kDouble, inner_stage)),
        shared(Linear(AddInput(program, {2, width}), width)),
        query(Linear(AddInput(program, {2, width}, ElementType::kFloat, Stage::kQuery), width)),
        first(Linear(shared, width) * query),
        second(Softmax(Linear(shared, width))),
        third(Linear(shared, width)) {
    const Expr is_first = ApplyFloat(ScalarOp::kNot, {inner});
    const Expr nested = ApplyFloat(ScalarOp::kSelect, {is_first, first, second});
    AddOutput(program, ApplyFloat(ScalarOp::kSelect, {outer, nested, third}));
  }

  std::vector<BranchCondition> GetConditions(const Expr& x) const {
    const PlanningContext context(program, SimdTarget::kBaseline, {});
    return BranchAnalysis(context).GetConditions({.results = {x.id()}});
  }

  Program program;
  Expr outer;
  Expr inner;
  Expr shared;
  Expr query;
  Expr first;
  Expr second;
  Expr third;
};

TEST(BranchAnalysis, FindsConditionsOfExpensiveBranches) {
  const NestedBranches large(Stage::kQuery, Stage::kDocument, 70);
  const auto outer_is_true = FieldsAre(large.outer.id(), true);
  EXPECT_THAT(large.GetConditions(large.first),
              ElementsAre(FieldsAre(large.inner.id(), false), outer_is_true));
  EXPECT_THAT(large.GetConditions(large.second),
              ElementsAre(FieldsAre(large.inner.id(), true), outer_is_true));
  EXPECT_THAT(large.GetConditions(large.third), ElementsAre(FieldsAre(large.outer.id(), false)));
  EXPECT_THAT(large.GetConditions(large.shared), IsEmpty());

  const NestedBranches small(Stage::kQuery, Stage::kDocument, 4);
  EXPECT_THAT(small.GetConditions(small.first), IsEmpty());
}

TEST(BranchAnalysis, SkippingBranchesPreservesResults) {
  for (const Stage outer_stage : {Stage::kQuery, Stage::kDocument}) {
    for (const Stage inner_stage : {Stage::kQuery, Stage::kDocument}) {
      const NestedBranches branches(outer_stage, inner_stage, 70);
      const std::vector<Document> random = MakeRandomDocuments(branches.program, 3);
      for (int first_case = 0; first_case < 4; ++first_case) {
        const auto make_document = [&](int index) {
          Document document = random[index];
          const int bits = first_case + index;
          document[0] =
              Array::FromValues(CellType::kFloat, {1}, std::vector{bits % 2 == 0 ? 0 : kNan});
          document[1] =
              Array::FromValues(CellType::kDouble, {1}, std::vector{bits / 2 % 2 * 1e-300});
          return document;
        };
        EXPECT_EQ(CompareWithReference(branches.program,
                                       MakeDocuments(branches.program, 3, make_document), 1e-5),
                  "");
      }
    }
  }
}

}  // namespace
}  // namespace oi::networks
