#include <csignal>
#include <new>

#include "commands.h"
#include "terminal.h"

int main(int argc, char** argv) {
  using namespace onnx_import::cli;
  onnx_import::SetInterface(onnx_import::Interface::kCommandLine);
  // A failed write then returns an error, instead of a signal that would leave temporary files.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const std::optional<Arguments> arguments = ParseArguments({argv + 1, argv + argc});
    return arguments ? arguments->command(*arguments) : kExitSuccess;
  } catch (const UsageError& error) {
    PrintDiagnostic(error.what());
    return kExitUsageError;
  } catch (const BrokenPipeError&) {
    return kExitFailure;
  } catch (const std::bad_alloc&) {
    PrintDiagnostic("onnx-import: out of memory");
    return kExitFailure;
  } catch (const std::exception& error) {
    PrintDiagnostic(error.what());
    return kExitFailure;
  }
}
