import ai.vespa.modelintegration.evaluator.OnnxRuntime;
import com.fasterxml.jackson.databind.JsonNode;
import com.yahoo.component.ComponentId;
import com.yahoo.component.provider.ComponentRegistry;
import com.yahoo.config.FileReference;
import com.yahoo.filedistribution.fileacquirer.FileAcquirer;
import com.yahoo.language.process.Embedder;
import com.yahoo.schema.derived.RankProfileList;
import com.yahoo.search.Result;
import com.yahoo.search.ranking.GlobalPhaseRanker;
import com.yahoo.search.ranking.RankProfilesEvaluator;
import com.yahoo.search.ranking.RankProfilesEvaluatorFactory;
import com.yahoo.search.searchchain.Execution;
import com.yahoo.tensor.IndexedTensor;
import com.yahoo.tensor.TensorType;
import com.yahoo.vespa.config.search.RankProfilesConfig;
import com.yahoo.vespa.config.search.core.OnnxModelsConfig;
import com.yahoo.vespa.config.search.core.RankingConstantsConfig;
import com.yahoo.vespa.config.search.core.RankingExpressionsConfig;
import java.io.File;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.stream.LongStream;
import onnximport.test.Fixtures;
import onnximport.vespa.Reranker;

/** Times the bundle beside the built-in runtime. vespa_bundle.py writes the JSON argument. */
final class Benchmark {
  private static final String SCHEMA = "passage";

  private record Sample(long nanos, double[] values) {}

  private interface Workload {
    Sample run();
  }

  private final List<Map<String, Object>> rows = new ArrayList<>();
  private final JsonNode settings;

  private Benchmark(JsonNode settings) {
    this.settings = settings;
  }

  static void main(String[] arguments) throws Exception {
    var benchmark = new Benchmark(Fixtures.parseJson(Files.readString(Path.of(arguments[0]))));
    benchmark.compareEmbedders();
    benchmark.compareRerankers();
    IO.println(Fixtures.JSON.writeValueAsString(benchmark.rows));
    System.exit(0); // Does not wait for the config model's idle threads.
  }

  private void compareEmbedders() {
    JsonNode config = settings.get("embedder");
    Embedder builtIn = Components.createEmbedder(config, OnnxRuntime.testInstance());
    for (String precision : List.of("float32", "int16")) {
      var embedder = Components.createEmbedder(config, Components.createRuntime(precision));
      for (var text : settings.get("texts").properties()) {
        String value = text.getValue().asText();
        compare(
            text.getKey(), precision, () -> embed(builtIn, value), () -> embed(embedder, value));
      }
      embedder.deconstruct();
    }
  }

  private Sample embed(Embedder embedder, String text) {
    TensorType type = TensorType.fromSpec(settings.get("embeddingType").asText());
    long start = readClock();
    var tensor = (IndexedTensor) embedder.embed(text, new Embedder.Context("doc.field"), type);
    long nanos = readClock() - start;
    return new Sample(nanos, LongStream.range(0, tensor.size()).mapToDouble(tensor::get).toArray());
  }

  private void compareRerankers() throws Exception {
    try (var deployment = new Deployment(Path.of(settings.get("application").asText()))) {
      if (!deployment.getWarnings().isEmpty()) {
        throw new IllegalStateException(deployment.getWarnings().toString());
      }
      GlobalPhaseRanker globalPhase = createGlobalPhase(deployment);
      for (JsonNode search : settings.get("searches")) {
        for (JsonNode precision : search.get("precisions")) {
          Reranker reranker = Components.createReranker(search.get("reranker"), precision.asText());
          compare(
              search.get("name").asText(),
              precision.asText(),
              () -> rerank(globalPhase, search),
              () -> rerank(reranker, search));
          reranker.deconstruct();
        }
      }
    }
  }

  private static GlobalPhaseRanker createGlobalPhase(Deployment deployment) {
    RankProfileList profiles = deployment.getRankProfiles(SCHEMA);
    var files =
        new FileAcquirer() {
          @Override
          public File waitFor(FileReference reference, long timeout, TimeUnit unit) {
            return deployment.resolveFile(reference).toFile();
          }

          @Override
          public void shutdown() {}
        };
    var registry = new ComponentRegistry<RankProfilesEvaluator>();
    registry.register(
        new ComponentId("ranking-expression-evaluator." + SCHEMA),
        new RankProfilesEvaluator(
            new RankProfilesConfig.Builder().rankprofile(profiles.getRankProfilesConfig()).build(),
            new RankingConstantsConfig.Builder().build(),
            new RankingExpressionsConfig.Builder()
                .expression(profiles.getExpressionsConfig())
                .build(),
            new OnnxModelsConfig.Builder().model(profiles.getOnnxConfig()).build(),
            files,
            OnnxRuntime.testInstance()));
    return new GlobalPhaseRanker(new RankProfilesEvaluatorFactory(registry));
  }

  private Sample rerank(GlobalPhaseRanker globalPhase, JsonNode search) {
    Result result = Components.createResult(search);
    result.getQuery().getRanking().setProfile(search.get("profile").asText());
    long start = readClock();
    globalPhase.rerankHits(result.getQuery(), result, SCHEMA);
    return new Sample(readClock() - start, Components.getRelevances(result));
  }

  private Sample rerank(Reranker reranker, JsonNode search) {
    Result result = Components.createResult(search);
    Execution execution = Components.createExecution(reranker, result);
    long start = readClock();
    result = execution.search(result.getQuery());
    return new Sample(readClock() - start, Components.getRelevances(result));
  }

  /** Alternates the two, so that both see the same machine. The first half is the warm-up. */
  private void compare(String name, String precision, Workload builtIn, Workload engine) {
    long end = System.nanoTime() + (long) (settings.get("seconds").asDouble() * 1e9);
    List<Sample> expected = new ArrayList<>();
    List<Sample> actual = new ArrayList<>();
    while (actual.size() < settings.get("minRounds").asInt() || System.nanoTime() < end) {
      expected.add(builtIn.run());
      actual.add(engine.run());
    }
    double error = 0;
    for (int i = 0; i < expected.getLast().values().length; i++) {
      double difference = expected.getLast().values()[i] - actual.getLast().values()[i];
      error = Math.max(error, Math.abs(difference));
    }
    rows.add(
        Map.of(
            "name", name,
            "precision", precision,
            "built_in_ms", getMedianMillis(expected),
            "engine_ms", getMedianMillis(actual),
            "max_error", error));
  }

  private long readClock() {
    return settings.get("cpuTime").asBoolean()
        ? ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime()
        : System.nanoTime();
  }

  private static double getMedianMillis(List<Sample> samples) {
    long[] nanos = samples.stream().skip(samples.size() / 2).mapToLong(Sample::nanos).toArray();
    Arrays.sort(nanos);
    return nanos[nanos.length / 2] / 1e6;
  }
}
