onnx_import_layer(importer PUBLIC onnx_import_operations PRIVATE ONNX::onnx_proto
                  PkgConfig::flatbuffers PkgConfig::re2)
