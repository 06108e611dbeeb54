// onnx_import._native: direct bindings of the C++ API, which the package wraps in a Python API.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "onnx_import/migration.h"
#include "onnx_import/model_file.h"
#include "onnx_import/text.h"
#include "scoring.h"

namespace onnx_import::python {
namespace {

using Path = std::filesystem::path;
using NoGil = nb::call_guard<nb::gil_scoped_release>;
using namespace nb::literals;

// Returns the arguments of onnx_import._errors.make_diagnostic.
nb::tuple ConvertDiagnostic(const Diagnostic& diagnostic) {
  nb::list context;
  for (const ErrorContext& entry : diagnostic.context) {
    context.append(nb::make_tuple(static_cast<int>(entry.kind), DecodeUtf8(entry.name)));
  }
  nb::list fixes;
  for (const Fix& fix : diagnostic.fixes) {
    nb::list settings;
    for (const auto& [key, name, value] : fix.settings) {
      settings.append(nb::make_tuple(key, DecodeUtf8(name), DecodeUtf8(value)));
    }
    fixes.append(nb::make_tuple(DecodeUtf8(fix.action), settings));
  }
  return nb::make_tuple(static_cast<int>(diagnostic.code),
                        DecodeUtf8(FormatDiagnostic(diagnostic, Interface::kPython)),
                        DecodeUtf8(diagnostic.cause), context, fixes);
}

void RaiseError(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object errors = nb::module_::import_("onnx_import._errors");
    nb::list details;
    for (const Diagnostic& diagnostic : error.details()) {
      details.append(errors.attr("make_diagnostic")(*ConvertDiagnostic(diagnostic)));
    }
    const nb::object type = errors.attr("Error");
    const nb::object value =
        type(DecodeUtf8(error.what()), error.document(), "details"_a = details);
    PyErr_SetObject(type.ptr(), value.ptr());
  }
}

nb::tuple DecodeAll(std::span<const std::string> texts) {
  nb::list strings;
  for (const std::string& text : texts) strings.append(DecodeUtf8(text));
  return nb::tuple(strings);
}

// Returns a tuple of the fields of each TensorInfo, except `per_query`.
nb::list ConvertTensorInfos(std::span<const TensorInfo> infos) {
  nb::list tuples;
  for (const TensorInfo& info : infos) {
    tuples.append(nb::make_tuple(DecodeUtf8(info.name), ToString(info.type),
                                 info.shape.value_or(Shape()), DecodeAll(info.dim_names),
                                 DecodeAll(info.labels), ToString(info.label_type)));
  }
  return tuples;
}

// Returns a tuple of the fields of onnx_import.Port for each port.
nb::list ConvertPorts(std::span<const Port> ports) {
  nb::list tuples;
  for (const Port& port : ports) {
    tuples.append(nb::make_tuple(DecodeUtf8(port.name), ToString(port.type),
                                 nb::tuple(nb::cast(port.shape)), port.batched, port.per_query,
                                 nb::tuple(nb::cast(port.features)), DecodeAll(port.labels),
                                 nb::tuple(nb::cast(port.dynamic_axes))));
  }
  return tuples;
}

void DefineOptions(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("name", &Options::name)
      .def_rw("dims", &Options::dims)
      .def_rw("shapes", &Options::shapes)
      .def_rw("outputs", &Options::outputs)
      .def_rw("limits", &Options::limits)
      .def_rw("per_document", &Options::per_document)
      .def_rw("scoring_only", &Options::scoring_only)
      .def_rw("simd", &Options::simd)
      .def_rw("max_dims", &Options::max_dims)
      .def_rw("precision", &Options::precision)
      .def_rw("threads", &Options::threads)
      .def("bind",
           [](Options& options, const std::string& pattern, const std::string& feature,
              const std::vector<std::string>& columns) {
             options.bindings.push_back({pattern, feature, columns});
           })
      .def("get_bindings",
           [](const Options& options) {
             nb::list bindings;
             for (const auto& [pattern, feature, columns] : options.bindings) {
               bindings.append(columns.empty() ? nb::make_tuple(pattern, feature)
                                               : nb::make_tuple(pattern, columns));
             }
             return bindings;
           })
      .def("set_arrays",
           [](Options& options, nb::handle constants, nb::handle samples) {
             options.constants = ToTensors(constants);
             options.samples = ToTensors(samples);
           })
      .def("get_constants",
           [](const Options& options) {
             nb::dict arrays;
             for (const auto& [name, tensor] : options.constants)
               arrays[DecodeUtf8(name)] = ToArray(tensor);
             return arrays;
           })
      .def("with_config",
           [](const Options& options, const Path& path) { return *options.WithConfig(path); });
}

void DefineFile(nb::module_& module) {
  nb::class_<PackagedModel>(module, "PackagedModel")
      .def_ro("definition", &PackagedModel::definition)
      .def_ro("name", &PackagedModel::name)
      .def_prop_ro("source", [](const PackagedModel& model) {
        return model.source.empty() ? std::nullopt : std::optional(model.source);
      });
  module.def(
      "list_packaged_models",
      [](const Path& application) { return *ListPackagedModels(application); }, NoGil());

  nb::class_<ModelFile>(module, "File")
      .def_static(
          "read",
          [](const Path& path, const Limits& limits) { return *ModelFile::Read(path, limits); },
          NoGil())
      .def_static(
          "from_bytes",
          [](const nb::bytes& bytes, const Limits& limits, const std::optional<Path>& directory) {
            const std::string_view view(bytes.c_str(), bytes.size());
            return WithoutGil([&] { return *ModelFile::FromBytes(view, limits, directory); });
          },
          "bytes"_a, "limits"_a, "directory"_a.none())
      .def(
          "inspect",
          [](const ModelFile& file, const Options& options) { return file.Inspect(options)->json; },
          NoGil())
      .def("read_packaged",
           [](const ModelFile& file, const PackagedModel& packaged, const Options& options) {
             PackageContents contents =
                 WithoutGil([&] { return *file.ReadPackaged(packaged, options); });
             return nb::make_tuple(nb::cast(new SharedModel(std::move(contents.model)),
                                            nb::rv_policy::take_ownership),
                                   std::move(contents.options));
           })
      .def("write_profile",
           [](const ModelFile& file, const Path& application, const Options& options,
              const std::string& schema, bool force, bool tbf, bool reset_settings,
              const std::string& inherits) {
             const WriteResult result = WithoutGil([&] {
               return *file.Write(Format::kProfile, application, options,
                                  {schema, force, tbf, reset_settings, inherits});
             });
             return nb::make_tuple(result.files, result.summary, result.usage);
           })
      .def(
          "required_operators",
          [](const ModelFile& file, const Options& options) {
            return *file.ListRequiredOperators(options);
          },
          NoGil());
}

void DefineModel(nb::module_& module) {
  nb::enum_<Format>(module, "Format")
      .value("expr", Format::kExpr)
      .value("json", Format::kJson)
      .value("profile", Format::kProfile)
      .value("model", Format::kModel)
      .value("dot", Format::kDot)
      .value("ir", Format::kIr);

  nb::class_<SharedModel>(module, "Model")
      .def("__init__",
           [](SharedModel* self, const ModelFile& file, const Options& options) {
             new (self) SharedModel(WithoutGil([&] { return *file.Import(options); }));
           })
      .def("score", &SharedModel::Score, "inputs"_a,
           "Maps input arrays to output arrays, by name. Each has one row per document.")
      .def("_describe",
           [](const SharedModel& self) {
             const Model& model = self.model();
             return nb::make_tuple(model.name(), ConvertPorts(model.inputs()),
                                   ConvertPorts(model.outputs()));
           })
      .def("_get_specialized_inputs",
           [](const SharedModel& self) {
             nb::list names;
             for (const std::string& name : self.model().specialized_inputs())
               names.append(DecodeUtf8(name));
             return nb::tuple(names);
           })
      .def(
          "_check_deployable",
          [](const SharedModel& self) { self.model().CheckDeployable().ThrowIfError(); }, NoGil())
      .def("_get_checked_range",
           [](const SharedModel& self, nb::handle input) {
             const std::span<const Port> ports = self.model().inputs();
             const auto port = std::ranges::find(ports, EncodeUtf8(input), &Port::name);
             if (port == ports.end()) throw nb::key_error();
             return nb::make_tuple(port->checked_range.first, port->checked_range.second);
           })
      .def("_reparse",
           [](const SharedModel& self) {
             return new SharedModel(WithoutGil([&] { return *self.model().Reparse(); }));
           })
      .def(
          "_emit",
          [](const SharedModel& self, Format format) { return *self.model().Emit(format); },
          NoGil())
      .def("_write", [](const SharedModel& self, Format format, const Path& path,
                        const std::string& schema, bool force, bool tbf, bool reset_settings,
                        const std::string& inherits) {
        const WriteResult result = WithoutGil([&] {
          return *self.model().Write(format, path, {schema, force, tbf, reset_settings, inherits});
        });
        return nb::make_tuple(result.files, result.summary, result.usage);
      });
}

void DefineSession(nb::module_& module) {
  nb::class_<SharedSession>(module, "Session")
      .def("__init__",
           [](SharedSession* self, const ModelFile& file, const Options& options) {
             new (self) SharedSession(WithoutGil([&] { return *Session::Create(file, options); }));
           })
      .def("run", &SharedSession::Run)
      .def("describe",
           [](const SharedSession& self) {
             return nb::make_tuple(ConvertTensorInfos(self.session().inputs()),
                                   ConvertTensorInfos(self.session().outputs()));
           })
      .def("get_statistics", [](const SharedSession& self) {
        const SessionStatistics statistics = self.session().GetStatistics();
        return nb::make_tuple(statistics.compile_count, statistics.cached_plan_count);
      });
}

}  // namespace

NB_MODULE(_native, module) {
  // A model that a daemon thread still references at exit would be reported as a leak.
  nb::set_leak_warnings(false);
  SetInterface(Interface::kPython);
  nb::register_exception_translator(RaiseError);
  module.attr("version") = GetVersion();
  module.def(
      "evaluate",
      [](std::string_view expression, const std::map<std::string, std::string>& inputs) {
        return *Evaluate(expression, inputs);
      },
      NoGil());
  module.def(
      "migrate",
      [](const Path& application, const std::optional<Path>& output,
         const std::optional<Path>& bundle, bool force, const Limits& limits) {
        const Migration migration = WithoutGil([&] {
          return *Migrate(application, {output.value_or(""), bundle.value_or(""), force, limits});
        });
        return nb::make_tuple(migration.FormatJson(), migration.FormatText());
      },
      "application"_a, "output"_a.none(), "bundle"_a.none(), "force"_a, "limits"_a);
  DefineOptions(module);
  DefineFile(module);
  DefineModel(module);
  DefineSession(module);
}

}  // namespace onnx_import::python
