// The private state of the public classes, and conversions between public and internal types.
#pragma once

#include <expected>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "api/object_pool.h"
#include "api/package/model_source.h"
#include "config/manifest.h"
#include "engine/scorer.h"
#include "engine/weight_cache.h"
#include "expression/expression_module.h"
#include "importer/importer.h"
#include "onnx_import/model_file.h"

namespace oi {
class ProfileContext;
}

namespace onnx_import {

// The model metadata that a Model shares with its scorers.
struct Signature {
  std::string error_context;  // The unescaped path of the model file, if it has one.
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

// How a model was imported. With Options::scoring_only, it has only `specialized_inputs`.
struct ImportInfo {
  ModelSource source;
  Options options;
  std::vector<std::string> specialized_inputs;
};

struct ModelFile::State {
  std::string error_context;
  std::string name;  // The default for Options::name.
  oi::Limits limits;
  std::variant<oi::Model, oi::ExpressionModule> content;
  std::shared_ptr<oi::WeightCache> cache = std::make_shared<oi::WeightCache>();
  std::filesystem::path path;  // Absolute, or empty for a model in memory.

  const oi::Model* onnx() const { return std::get_if<oi::Model>(&content); }
  ModelSource DescribeSource() const;
};

struct ScorerPool : ObjectPool<Scorer> {};

// For a program with derived inputs: the same model without them, or the reason why there is none.
using ExpressibleProgram = std::expected<oi::Program, oi::Error>;

struct Model::State {
  std::shared_ptr<const Signature> signature;
  std::optional<oi::Program> program;  // Empty with Options::scoring_only.
  std::optional<ExpressibleProgram> expressible;
  std::vector<oi::ManifestVariable> variables;
  oi::PlanOptions plan_options;
  std::shared_ptr<oi::WeightCache> cache;  // Null unless other models share the packed weights.
  ImportInfo info;

  const oi::Program& GetProgram() const;
  // Also throws if the program depends on the values of a sample.
  const oi::Program& GetEmittableProgram() const;

  // Creates the plan on the first call. Thread-safe.
  const oi::Plan& GetPlan() const;

  mutable std::mutex plan_mutex;
  mutable std::optional<oi::Plan> plan;
  std::shared_ptr<ScorerPool> idle_scorers = std::make_shared<ScorerPool>();
};

// A friend of the public classes, through which the implementation reaches their state.
struct StateAccess {
  using FileState = ModelFile::State;
  using ModelState = Model::State;
  using ScorerState = Scorer::State;
  using TensorState = Tensor::State;

  template <typename Class, typename Pointer>
  static Class Make(Pointer state) {
    return Class(std::move(state));
  }

  template <typename Class>
  static const auto& GetState(const Class& object) {
    return *object.state_;
  }
};

inline oi::ElementType ToInternal(ElementType type) { return static_cast<oi::ElementType>(type); }
inline ElementType ToPublic(oi::ElementType type) { return static_cast<ElementType>(type); }

oi::Limits ToInternal(const Limits& limits, oi::Limits defaults = {});

oi::ImportOptions MakeImportOptions(const StateAccess::FileState& file, const Options& options);

// Throws if a setting is invalid. The result has no weight cache.
oi::PlanOptions MakePlanOptions(const Options& options);

// An unoptimized program, and the ONNX variables that its manifest lists.
struct ImportedProgram {
  oi::Program program;
  std::vector<oi::ManifestVariable> variables;
  ImportInfo info;
  std::optional<ExpressibleProgram> expressible;
};

Model MakeModel(ImportedProgram imported, std::string error_context, const Options& options,
                std::shared_ptr<oi::WeightCache> cache);

Scorer MakeScorer(const oi::Plan& plan, std::shared_ptr<const Signature> signature);

// Returns `options` with the sizes that the types of the bound features in `context` imply.
Options AddSizesFromPackage(const StateAccess::FileState& file, Options options,
                            const oi::ProfileContext& context);

// Applies `options` to an imported program, as to a manifest.
void ApplyOptions(const Options& options, oi::Program& program);

// Returns an unoptimized program. `inferred` is passed to the importer. Only a program
// `for_engine` may have derived inputs.
oi::Program ImportProgram(const StateAccess::FileState& file, const Options& options,
                          oi::InferredTypes* inferred = nullptr, bool for_engine = false);

}  // namespace onnx_import
