#include "onnx_import/model.h"

#include "api/exceptions.h"
#include "api/internal_state.h"
#include "api/size_ports.h"
#include "base/error.h"
#include "config/application.h"
#include "config/codegen.h"
#include "config/dot.h"
#include "config/manifest.h"
#include "config/text_format.h"
#include "expression/input_ranges.h"
#include "expression/ir_dump.h"
#include "expression/parser.h"
#include "expression/rewrites.h"
#include "onnx_import/text.h"

namespace onnx_import {
namespace {

Port ToPublicPort(const oi::Port& port) {
  return {.name = port.name,
          .type = ToPublic(port.element),
          .shape = port.shape.ToVector(),
          .size = static_cast<size_t>(oi::CountCells(port.shape)),
          .batched = port.batched,
          .dynamic_axes = GetDynamicAxes(port)};
}

Signature MakeSignature(const oi::Program& program, std::string error_context) {
  Signature signature{std::move(error_context), program.name};
  for (const auto& [internal, binding, node] : program.inputs) {
    if (internal.is_internal()) continue;
    Port& port = signature.inputs.emplace_back(ToPublicPort(internal));
    port.per_query = binding.IsPerQuery();
    port.features = binding.columns.empty() ? std::vector{binding.feature} : binding.columns;
  }
  const std::vector<oi::ValueRange> ranges = oi::InferCheckedInputRanges(program);
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    signature.inputs[i].checked_range = {ranges[i].low, ranges[i].high};
  }
  for (const oi::Program::Output& output : program.outputs) {
    if (output.port.is_size) continue;
    signature.outputs.emplace_back(ToPublicPort(output.port)).labels = output.labels;
  }
  return signature;
}

void CheckStaticSizes(const oi::Program& program) {
  std::map<std::string, int64_t> bounds;
  for (const oi::Program::Input& input : program.inputs) {
    for (const size_t axis : GetDynamicAxes(input.port)) {
      bounds[program.inputs[input.port.size_ports[axis]].port.name] = input.port.shape[axis];
    }
  }
  if (bounds.empty()) return;
  oi::Fix fix{"replace the upper bound by a fixed size, such as"};
  for (const auto& [name, bound] : bounds)
    fix.settings.push_back({"dims", name, std::to_string(bound)});
  throw oi::MakeError(oi::ErrorCode::kInvalidOption,
                      "dimension {} has a run-time size, but the tensors of a ranking expression "
                      "have fixed sizes",
                      Quoted(bounds.begin()->first))
      .AddFix(fix);
}

}  // namespace

const oi::Program& Model::State::GetProgram() const {
  if (!program) {
    oi::ThrowError(oi::ErrorCode::kInvalidOption,
                   "a model that was loaded with scoring_only cannot be emitted");
  }
  if (expressible && !*expressible) throw expressible->error();
  const oi::Program& result = expressible ? **expressible : *program;
  CheckStaticSizes(result);
  return result;
}

const oi::Program& Model::State::GetEmittableProgram() const {
  std::vector<oi::Diagnostic> diagnostics;
  for (const std::string& input : info.specialized_inputs) {
    const oi::Error error =
        oi::MakeError(oi::ErrorCode::kInvalidOption,
                      "its values determine a shape, so expressions that are specialised on the "
                      "sample data would ignore this input")
            .AddFix("if it never changes, make it a constant with", {"constants", input})
            .AddFix({"import without sample data to see which node reads it"})
            .AddContext(oi::ContextKind::kInput, input);
    diagnostics.push_back(error.details()[0]);
  }
  if (!diagnostics.empty()) throw oi::Error(std::move(diagnostics));
  return GetProgram();
}

const oi::Plan& Model::State::GetPlan() const {
  const std::scoped_lock lock(plan_mutex);
  if (!plan) plan.emplace(*program, plan_options);
  return *plan;
}

oi::PlanOptions MakePlanOptions(const Options& options) {
  oi::PlanOptions plan{.threads = options.threads.value_or(1)};
  if (!options.simd.empty()) plan.simd = oi::ParseSimdTarget(options.simd);
  if (!options.precision.empty()) plan.precision = oi::ParsePrecision(options.precision);
  if (plan.threads < 1 || plan.threads > oi::PlanOptions::kMaxThreads) {
    oi::ThrowError(oi::ErrorCode::kInvalidOption, "expected 1 to {} threads, got {}",
                   oi::PlanOptions::kMaxThreads, plan.threads);
  }
  return plan;
}

Model MakeModel(ImportedProgram imported, std::string error_context, const Options& options,
                std::shared_ptr<oi::WeightCache> cache) {
  oi::Optimize(imported.program);
  auto state = std::make_shared<StateAccess::ModelState>();
  state->signature =
      std::make_shared<Signature>(MakeSignature(imported.program, std::move(error_context)));
  state->program = std::move(imported.program);
  state->expressible = std::move(imported.expressible);
  if (state->expressible && *state->expressible) {
    if (options.scoring_only) {
      state->expressible.reset();
    } else {
      oi::Optimize(**state->expressible);
    }
  }
  state->variables = std::move(imported.variables);
  state->info = std::move(imported.info);
  state->plan_options = MakePlanOptions(options);
  state->plan_options.cache = cache.get();
  state->cache = std::move(cache);
  if (options.scoring_only) {
    state->GetPlan();
    state->program.reset();
  }
  return StateAccess::Make<Model>(std::move(state));
}

const std::string& Model::name() const { return state_->signature->name; }

std::span<const Port> Model::inputs() const { return state_->signature->inputs; }

std::span<const Port> Model::outputs() const { return state_->signature->outputs; }

std::span<const std::string> Model::specialized_inputs() const {
  return state_->info.specialized_inputs;
}

bool Model::is_engine_only() const { return state_->expressible && !*state_->expressible; }

Result<Scorer> Model::NewScorer() const {
  return CatchExceptions(state_->signature->error_context,
                         [&] { return MakeScorer(state_->GetPlan(), state_->signature); });
}

Result<BorrowedScorer> Model::BorrowScorer() const {
  return CatchExceptions(state_->signature->error_context, [&] {
    std::unique_ptr<Scorer> scorer = state_->idle_scorers->Acquire();
    if (scorer == nullptr) scorer = std::make_unique<Scorer>(*NewScorer());
    return BorrowedScorer(scorer.release(), ScorerRecycler(state_->idle_scorers));
  });
}

Result<std::string> Model::Emit(Format format) const {
  return CatchExceptions(state_->signature->error_context, [&] {
    const oi::Program& program = state_->GetEmittableProgram();
    if (format == Format::kExpr) return oi::FormatListing(oi::EmitModule(program));
    if (format == Format::kJson)
      return oi::FormatManifest(oi::EmitModule(program), {}, state_->variables);
    if (format == Format::kDot) return oi::FormatDot(program);
    if (format == Format::kIr) return oi::FormatIr(program);
    oi::ThrowError(
        oi::ErrorCode::kInvalidOption,
        "a rank profile or a .model consists of several files; write it to an application package");
  });
}

Status Model::CheckDeployable() const {
  return CatchExceptions(state_->signature->error_context, [&] {
    oi::CheckDeployable(oi::EmitModuleWithDepth(state_->GetEmittableProgram()));
  });
}

Result<Model> Model::Reparse() const {
  return CatchExceptions(state_->signature->error_context, [&] {
    const oi::Program& program = state_->GetProgram();
    oi::Program parsed = oi::ParseModule(oi::EmitModule(program), program.graph.limits());
    return MakeModel({std::move(parsed), state_->variables, state_->info},
                     state_->signature->error_context,
                     {.simd = GetSimdTargetName(state_->plan_options.simd),
                      .precision = GetPrecisionName(state_->plan_options.precision),
                      .threads = state_->plan_options.threads},
                     state_->cache);
  });
}

}  // namespace onnx_import
