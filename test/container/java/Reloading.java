import ai.vespa.embedding.HuggingFaceEmbedder;
import com.fasterxml.jackson.databind.JsonNode;
import com.yahoo.language.process.Embedder;
import com.yahoo.search.Result;
import com.yahoo.tensor.Tensor;
import com.yahoo.tensor.TensorType;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Phaser;
import java.util.concurrent.atomic.AtomicLong;
import onnximport.test.Fixtures;
import onnximport.vespa.Reranker;

/**
 * Embeds and reranks on several threads while the components are replaced. It follows the order of
 * a container's reconfiguration, which a standalone container cannot do: construct the new
 * components, switch, and deconstruct the old ones after their last request.
 *
 * <p>The argument is a JSON file. The output has the counts, errors and memory after each reload.
 */
final class Reloading {
  private final JsonNode settings;
  private final AtomicLong requestCount = new AtomicLong();
  private final Queue<String> errors = new ConcurrentLinkedQueue<>();
  private final List<Tensor> expectedEmbeddings = new ArrayList<>();
  private final double[] expectedRelevances;
  private volatile Generation current;
  private volatile boolean isStopped = false;

  /** {@code users} terminates when its owner and every request have deregistered. */
  private record Generation(HuggingFaceEmbedder embedder, Reranker reranker, Phaser users) {
    void deconstruct() {
      users.awaitAdvance(users.arriveAndDeregister());
      embedder.deconstruct();
      reranker.deconstruct();
    }
  }

  private Reloading(JsonNode settings) {
    this.settings = settings;
    current = createGeneration();
    for (JsonNode text : settings.get("texts")) expectedEmbeddings.add(embed(current, text));
    expectedRelevances = rerank(current);
  }

  static void main(String[] arguments) throws IOException, InterruptedException {
    JsonNode settings = Fixtures.parseJson(Files.readString(Path.of(arguments[0])));
    IO.println(Fixtures.JSON.writeValueAsString(new Reloading(settings).run()));
  }

  private Map<String, Object> run() throws IOException, InterruptedException {
    List<Thread> threads = new ArrayList<>();
    for (int i = 0; i < settings.get("threadCount").asInt(); i++) {
      threads.add(Thread.ofPlatform().daemon().start(this::sendRequests));
    }
    long endNanos = System.nanoTime() + settings.get("seconds").asLong() * 1_000_000_000;
    List<Long> residentBytes = new ArrayList<>();
    // Keeps the closed components reachable, so that only deconstruct() can free their memory.
    List<Generation> retired = new ArrayList<>();
    while (System.nanoTime() < endNanos || retired.size() < settings.get("minReloads").asInt()) {
      long target = requestCount.get() + settings.get("requestsPerReload").asInt();
      while (requestCount.get() < target) Thread.sleep(5);
      retired.add(current);
      current = createGeneration();
      retired.getLast().deconstruct();
      residentBytes.add(readResidentBytes());
    }
    isStopped = true;
    for (Thread thread : threads) thread.join();
    return Map.of(
        "requestCount", requestCount.get(), "errors", errors, "residentBytes", residentBytes);
  }

  private Generation createGeneration() {
    return new Generation(
        Components.createEmbedder(settings.get("embedder"), Components.createRuntime("float32")),
        Components.createReranker(settings.get("reranker"), "float32"),
        new Phaser(1));
  }

  private void sendRequests() {
    for (int i = 0; !isStopped; i = (i + 1) % expectedEmbeddings.size()) {
      Generation generation = current;
      if (generation.users().register() < 0) continue;
      try {
        Tensor embedding = embed(generation, settings.get("texts").get(i));
        if (!embedding.equals(expectedEmbeddings.get(i))) errors.add("embedding " + i + " differs");
        if (!Arrays.equals(rerank(generation), expectedRelevances)) errors.add("scores differ");
      } catch (RuntimeException e) {
        errors.add(e.toString());
      } finally {
        generation.users().arriveAndDeregister();
        requestCount.incrementAndGet();
      }
    }
  }

  private Tensor embed(Generation generation, JsonNode text) {
    TensorType type = TensorType.fromSpec(settings.get("embeddingType").asText());
    return generation.embedder().embed(text.asText(), new Embedder.Context("doc.field"), type);
  }

  private double[] rerank(Generation generation) {
    Result result = Components.createResult(settings.get("search"));
    return Components.getRelevances(
        Components.createExecution(generation.reranker(), result).search(result.getQuery()));
  }

  private static long readResidentBytes() throws IOException {
    for (String line : Files.readAllLines(Path.of("/proc/self/status"))) {
      if (line.startsWith("RssAnon:")) return 1024 * Long.parseLong(line.replaceAll("\\D", ""));
    }
    throw new IOException("/proc/self/status has no RssAnon");
  }
}
