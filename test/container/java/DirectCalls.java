import ai.vespa.modelintegration.evaluator.OnnxEvaluator;
import ai.vespa.modelintegration.evaluator.OnnxRuntime;
import com.fasterxml.jackson.databind.JsonNode;
import com.yahoo.tensor.Tensor;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CountDownLatch;
import onnximport.test.Fixtures;

/**
 * Makes the calls that a running container cannot be made to do. The argument is a JSON file that
 * maps names to calls, and the output maps them to results or to exceptions.
 */
final class DirectCalls {
  static void main(String[] arguments) throws IOException {
    var results = new TreeMap<String, Object>();
    for (var entry : Fixtures.parseJson(Files.readString(Path.of(arguments[0]))).properties()) {
      try {
        results.put(entry.getKey(), call(entry.getValue()));
      } catch (RuntimeException | InterruptedException e) {
        results.put(entry.getKey(), e.toString());
      }
    }
    IO.println(Fixtures.JSON.writeValueAsString(results));
  }

  private static Object call(JsonNode call) throws InterruptedException {
    return switch (call.get("action").asText()) {
      case "construct" -> Components.createReranker(call, "float32").getId().getName();
      case "evaluate" -> evaluate(call, Components.createRuntime("float32"));
      case "evaluateBuiltIn" -> evaluate(call, OnnxRuntime.testInstance());
      case "closeDuringCalls" -> closeDuringCalls(call);
      default -> throw new IllegalArgumentException("unknown action in " + call);
    };
  }

  private static Map<String, Tensor> parseInputs(JsonNode call) {
    var inputs = new HashMap<String, Tensor>();
    for (var input : call.get("inputs").properties()) {
      inputs.put(input.getKey(), Tensor.from(input.getValue().asText()));
    }
    return inputs;
  }

  /** Returns the text of everything that the evaluator reports. */
  private static List<String> evaluate(JsonNode call, OnnxRuntime runtime) {
    Map<String, Tensor> inputs = parseInputs(call);
    Duration timeout =
        call.has("timeoutNanos") ? Duration.ofNanos(call.get("timeoutNanos").asLong()) : null;
    try (OnnxEvaluator evaluator = runtime.evaluatorOf(call.get("model").asText())) {
      List<Map<String, ?>> maps = new ArrayList<>();
      maps.add(evaluator.evaluate(inputs, timeout));
      maps.addAll(List.of(evaluator.getInputs(), evaluator.getInputInfo()));
      maps.addAll(List.of(evaluator.getOutputs(), evaluator.getOutputInfo()));
      for (String name : new TreeMap<>(evaluator.getOutputs()).keySet()) {
        maps.add(Map.of(name, evaluator.evaluate(inputs, name)));
      }
      return maps.stream().map(map -> new TreeMap<>(map).toString()).toList();
    }
  }

  /** Returns how the calls of each thread ended. */
  private static Queue<String> closeDuringCalls(JsonNode call) throws InterruptedException {
    Map<String, Tensor> inputs = parseInputs(call);
    OnnxEvaluator evaluator =
        Components.createRuntime("float32").evaluatorOf(call.get("model").asText());
    Map<String, Tensor> expected = evaluator.evaluate(inputs);
    var started = new CountDownLatch(4);
    var outcomes = new ConcurrentLinkedQueue<String>();
    Runnable task =
        () -> {
          started.countDown();
          try {
            while (evaluator.evaluate(inputs).equals(expected)) Thread.yield();
            outcomes.add("the outputs differ");
          } catch (RuntimeException e) {
            outcomes.add(e.toString());
          }
        };
    List<Thread> threads = new ArrayList<>();
    for (int i = 0; i < 4; i++) threads.add(Thread.ofPlatform().start(task));
    started.await();
    evaluator.close();
    for (Thread thread : threads) thread.join();
    return outcomes;
  }
}
