// Compiles the models of first and second phases into generated rank profiles.
#include <algorithm>
#include <format>
#include <set>
#include <utility>

#include "api/exceptions.h"
#include "api/internal_state.h"
#include "api/migration/routes.h"
#include "config/application/fitted_profile.h"
#include "config/migration/input_sources.h"
#include "config/migration/schema_editor.h"
#include "config/phase_cost.h"
#include "onnx_import/text.h"
#include "tensor/vespa_strings.h"

namespace onnx_import {
namespace {

using oi::migration::InputSource;
using oi::migration::ModelUse;
using oi::schema::ApplicationPackage;

// Returns the smallest estimated speedup that the estimate's error does not explain. For a large
// graph, the estimate for onnx() is mostly the overhead of nodes that ONNX Runtime may optimise
// away.
double GetMinSpeedup(const oi::Program& program) {
  constexpr size_t kLargeGraphNodeCount = 200;
  return program.origins.size() > kLargeGraphNodeCount ? 2 : 1.2;
}

// The documents that share the work on a query: the default rerank-count of a second phase.
constexpr double kDocumentsPerQuery = 100;

// Vespa evaluates an onnx() that reads only the query once, as it does such an expression.
oi::PhaseCost EstimateContentNodeCost(const oi::Program& program) {
  const oi::PhaseCosts costs = oi::EstimatePhaseCosts(program);
  const bool reads_document = std::ranges::any_of(program.inputs, [&](const auto& input) {
    return input.node != oi::kNoNode && program.graph[input.node].stage == oi::Stage::kDocument;
  });
  oi::PhaseCost cost = costs.content_node;
  cost.expressions += costs.content_node_query / (reads_document ? kDocumentsPerQuery : 1);
  return cost;
}

// The uses that one generated profile serves. They have the same model, parent and input types.
struct UseGroup {
  std::vector<size_t> indexes;
  std::string parent;
  std::vector<InputSource> inputs;
};

class ExpressionMigrator {
 public:
  explicit ExpressionMigrator(MigrationJob& job)
      : job_(job),
        original_(ApplicationPackage::Read(job.copy.root())),
        uses_(oi::migration::FindModelUses(original_, job.copy.root())),
        editor_(original_) {
    for (const ModelUse& use : uses_) {
      reports_.push_back({use.range.FormatLocation(),
                          use.profile->name,
                          std::string(use.range.text()),
                          Route::kUnchanged,
                          {},
                          use.blocker});
      if (use.blocker.empty()) pending_.insert(reports_.size() - 1);
    }
  }

  void Run() && {
    // Compiling one model may reveal the type of another's input, so groups are formed repeatedly.
    while (const std::optional<UseGroup> group = FindNextGroup()) {
      for (const size_t index : group->indexes) pending_.erase(index);
      try {
        MigrateGroup(*group);
      } catch (const std::exception&) {
        const std::string reason = DescribeCurrentRejection();
        for (const size_t index : group->indexes) reports_[index].reason = reason;
      }
      job_.copy.SetEditedFiles(editor_.FormatFiles());
    }
    job_.edited_files.merge(editor_.FormatFiles());
    std::ranges::move(reports_, std::back_inserter(job_.uses));
  }

 private:
  const ModelFile& ReadModel(const ModelUse& use) {
    auto found = models_.find(use.model.file);
    if (found == models_.end()) {
      ModelFile file =
          *ModelFile::Read(FindPackageModel(job_, use.model.file), job_.options.limits);
      if (StateAccess::GetState(file).onnx() == nullptr) oi::ThrowInvalidInput("not an ONNX model");
      found = models_.emplace(use.model.file, std::move(file)).first;
    }
    return found->second;
  }

  const oi::Model& GetOnnx(const ModelUse& use) {
    return *StateAccess::GetState(ReadModel(use)).onnx();
  }

  std::string FindOnnxOutput(const ModelUse& use) {
    for (const oi::OnnxValueInfo& output : GetOnnx(use).graph.outputs) {
      if (use.output.empty() ||
          oi::migration::FindVespaName(use.model.outputs, output.name) == use.output) {
        return output.name;
      }
    }
    oi::ThrowInvalidInput("the model has no output {}", Quoted(use.output));
  }

  std::optional<UseGroup> FindNextGroup() {
    const ApplicationPackage current = ApplicationPackage::Read(job_.copy.root());
    std::optional<UseGroup> group;
    for (const size_t index : pending_) {
      const ModelUse& use = uses_[index];
      const ModelUse& first = group ? uses_[group->indexes[0]] : use;
      if (use.schema != first.schema || use.model.file != first.model.file) continue;
      try {
        FindOnnxOutput(use);
        std::vector<std::string> names;
        for (const oi::OnnxValueInfo* input : oi::GetRequiredInputs(GetOnnx(use)))
          names.push_back(input->name);
        UseGroup own = {{}, editor_.GetParent(use), ResolveInputSources(current, use, names)};
        if (!group) group = own;
        if (own.parent == group->parent && own.inputs == group->inputs)
          group->indexes.push_back(index);
      } catch (const std::exception&) {
        reports_[index].reason = DescribeCurrentRejection();
      }
    }
    return group;
  }

  // No profile, function or constant of the package starts with the result.
  std::string AllocateProfileName(const ModelUse& use) const {
    const ApplicationPackage current = ApplicationPackage::Read(job_.copy.root());
    const std::string stem = oi::SanitizeIdentifier(use.model.name) + "_compiled";
    for (int number = 1;; ++number) {
      const std::string name = number == 1 ? stem : stem + std::to_string(number);
      const auto conflicts = [&](const auto& item) {
        return (item.name + "_").starts_with(name + "_");
      };
      const auto has_conflict = [&](const oi::schema::RankProfile& profile) {
        return conflicts(profile) || std::ranges::any_of(profile.functions, conflicts) ||
               std::ranges::any_of(profile.constants, conflicts);
      };
      const bool is_free = std::ranges::none_of(current.schemas(), [&](const auto& schema) {
        return std::ranges::any_of(schema.profiles, has_conflict) ||
               std::ranges::any_of(schema.constants, conflicts);
      });
      if (is_free) return name;
    }
  }

  oi::ProfileContext ApplyAndReadContext(const oi::migration::SchemaEditor& editor,
                                         const oi::ProfileTarget& target) {
    job_.copy.SetEditedFiles(editor.FormatFiles());
    return oi::ProfileContext::Read(job_.copy.root(), target);
  }

  // Binds each input to its source. One that the generated profile cannot read is passed through a
  // new function in the user's profiles.
  std::vector<Binding> BindInputs(const UseGroup& group, const oi::ProfileTarget& target,
                                  oi::migration::SchemaEditor& editor) {
    const oi::ProfileContext context = ApplyAndReadContext(editor, target);
    std::vector<Binding> bindings;
    for (const InputSource& input : group.inputs) {
      std::string feature = input.feature;
      if (!IsReadable(input, context)) {
        feature = std::format("{}_input_{}", target.name, bindings.size());
        std::set<const oi::schema::RankProfile*> profiles;
        for (const size_t index : group.indexes) {
          if (profiles.insert(uses_[index].profile).second)
            editor.AddFunction(uses_[index], feature, input.feature);
        }
      }
      bindings.push_back({input.onnx_name, feature});
    }
    return bindings;
  }

  // Updates `editor_` only if it succeeds.
  void MigrateGroup(const UseGroup& group) {
    const ModelUse& first = uses_[group.indexes[0]];
    const ModelFile& file = ReadModel(first);
    const oi::ProfileTarget target = {first.schema->name, AllocateProfileName(first), group.parent};
    oi::migration::SchemaEditor editor = editor_;
    Options options = {.name = target.name, .limits = job_.options.limits};
    for (const size_t index : group.indexes) {
      editor.InsertParent(uses_[index], target.name);
      const std::string output = FindOnnxOutput(uses_[index]);
      if (!std::ranges::contains(options.outputs, output)) options.outputs.push_back(output);
    }
    options.bindings = BindInputs(group, target, editor);

    const oi::ProfileContext context = ApplyAndReadContext(editor, target);
    const Model model =
        *file.Import(AddSizesFromPackage(StateAccess::GetState(file), options, context));
    const oi::FittedProfile profile =
        FitProfile(StateAccess::GetState(model).GetEmittableProgram(), context);
    const oi::PhaseCost cost = EstimateContentNodeCost(profile.program);
    if (cost.speedup() < GetMinSpeedup(profile.program)) {
      oi::ThrowUnsupported("expressions would take {}{}", oi::FormatPhaseCost(cost),
                           cost.speedup() > 1 ? ", which is within the estimate's error" : "");
    }
    *file.Write(Format::kProfile, job_.copy.root(), options,
                {.schema = target.schema, .reset_settings = true, .inherits = target.parent});

    for (const size_t index : group.indexes) {
      const auto output = std::ranges::find(options.outputs, FindOnnxOutput(uses_[index]));
      editor.ReplaceReference(
          uses_[index], profile.code.module.outputs[output - options.outputs.begin()].function);
      reports_[index].route = Route::kExpressions;
      reports_[index].speedup = cost.speedup();
      reports_[index].reason = oi::FormatPhaseCost(cost);
    }
    editor_ = std::move(editor);
  }

  MigrationJob& job_;
  const ApplicationPackage original_;
  const std::vector<ModelUse> uses_;
  std::vector<MigratedUse> reports_;  // For each of `uses_`.
  std::set<size_t> pending_;          // The indexes of the uses that have no decision.
  oi::migration::SchemaEditor editor_;
  std::map<std::string, ModelFile> models_;  // Keyed by path.
};

}  // namespace

void MigrateToExpressions(MigrationJob& job) { ExpressionMigrator(job).Run(); }

}  // namespace onnx_import
