import ai.vespa.embedding.HuggingFaceEmbedder;
import ai.vespa.modelintegration.evaluator.OnnxRuntime;
import ai.vespa.modelintegration.evaluator.config.OnnxEvaluatorConfig;
import com.fasterxml.jackson.databind.JsonNode;
import com.yahoo.component.ComponentId;
import com.yahoo.component.chain.Chain;
import com.yahoo.config.ModelReference;
import com.yahoo.embedding.huggingface.HuggingFaceEmbedderConfig;
import com.yahoo.language.process.Embedder;
import com.yahoo.search.Query;
import com.yahoo.search.Result;
import com.yahoo.search.Searcher;
import com.yahoo.search.result.Hit;
import com.yahoo.search.searchchain.Execution;
import com.yahoo.tensor.Tensor;
import java.nio.file.Path;
import java.util.List;
import onnximport.test.Fixtures;
import onnximport.test.RecordedMetrics;
import onnximport.vespa.Reranker;
import onnximport.vespa.RerankerConfig;
import onnximport.vespa.RuntimeConfig;
import onnximport.vespa.RuntimeProvider;

/** Constructs the bundle's components as the container does, from JSON with their config's keys. */
final class Components {
  private Components() {}

  static OnnxRuntime createRuntime(String precision) {
    var config =
        new RuntimeConfig.Builder().precision(RuntimeConfig.Precision.Enum.valueOf(precision));
    OnnxRuntime builtIn =
        (path, options) -> {
          throw new IllegalStateException("unexpected fallback for " + path);
        };
    return new RuntimeProvider(
            new ComponentId("embedder"), config.build(), builtIn, new RecordedMetrics())
        .get();
  }

  /** {@code settings} has "model", "tokenizer" and optionally "threads". */
  static HuggingFaceEmbedder createEmbedder(JsonNode settings, OnnxRuntime runtime) {
    var config =
        new HuggingFaceEmbedderConfig.Builder()
            .transformerModel(resolveModel(settings.get("model")))
            .tokenizerPath(resolveModel(settings.get("tokenizer")));
    var options =
        new OnnxEvaluatorConfig.Builder()
            .intraOpThreads(settings.path("threads").asInt(1))
            .gpuDevice(-1);
    return new HuggingFaceEmbedder(
        runtime,
        Embedder.Runtime.testInstance(),
        config.build(),
        options.build(),
        ModelReference::value);
  }

  static Reranker createReranker(JsonNode settings, String precision) {
    var config =
        new RerankerConfig.Builder()
            .model(resolveModel(settings.get("model")))
            .precision(RerankerConfig.Precision.Enum.valueOf(precision))
            .output(settings.path("output").asText(""))
            .outputIndex(settings.path("outputIndex").asInt(-1))
            .threads(settings.path("threads").asInt(1))
            .rerankCount(settings.path("rerankCount").asInt(100));
    for (var input : settings.get("inputs").properties()) {
      config.inputs(input.getKey(), input.getValue().asText());
    }
    return new Reranker(new ComponentId("reranker"), config.build(), new RecordedMetrics());
  }

  /** Returns the result of a query, before reranking. {@code search} has "query" and "hits". */
  static Result createResult(JsonNode search) {
    var query = new Query("?timeout=600s");
    query.setHits(search.get("hits").size());
    for (var input : search.get("query").properties()) {
      query.getRanking().getFeatures().put(input.getKey(), Tensor.from(input.getValue().asText()));
    }
    var result = new Result(query);
    search.get("hits").forEach(hit -> result.hits().add(Fixtures.createHit(hit)));
    return result;
  }

  /** Returns an execution that passes {@code result} through {@code reranker}. */
  static Execution createExecution(Reranker reranker, Result result) {
    var backend =
        new Searcher() {
          @Override
          public Result search(Query query, Execution execution) {
            return result;
          }
        };
    return new Execution(new Chain<>(reranker, backend), Execution.Context.createContextStub());
  }

  /** Returns the relevances in the order of the hits' ids. */
  static double[] getRelevances(Result result) {
    if (result.hits().getError() != null) {
      throw new IllegalStateException(result.hits().getError().toString());
    }
    List<Hit> hits = result.hits().asList();
    return hits.stream()
        .sorted((a, b) -> a.getId().toString().compareTo(b.getId().toString()))
        .mapToDouble(hit -> hit.getRelevance().getScore())
        .toArray();
  }

  private static ModelReference resolveModel(JsonNode path) {
    return ModelReference.resolved(Path.of(path.asText()));
  }
}
