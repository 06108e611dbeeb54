package onnximport.vespa;

import com.yahoo.component.ComponentId;
import com.yahoo.component.annotation.Inject;
import com.yahoo.component.chain.dependencies.After;
import com.yahoo.component.chain.dependencies.Before;
import com.yahoo.data.access.Inspector;
import com.yahoo.jdisc.Metric;
import com.yahoo.search.Query;
import com.yahoo.search.Result;
import com.yahoo.search.Searcher;
import com.yahoo.search.result.ErrorMessage;
import com.yahoo.search.result.FeatureData;
import com.yahoo.search.result.Hit;
import com.yahoo.search.result.HitGroup;
import com.yahoo.search.searchchain.Execution;
import com.yahoo.search.searchchain.PhaseNames;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;

/** Scores the top hits with an ONNX model, in one call. reranker.def documents its settings. */
@After(PhaseNames.TRANSFORMED_QUERY)
@Before(PhaseNames.BLENDED_RESULT)
public final class Reranker extends Searcher {
  private static final String MATCH_FEATURES = "matchfeatures";

  private final RerankerConfig config;
  private final Metrics metrics;
  private final NativeHandle handle;
  private final List<Source> querySources;
  private final List<Source> hitSources;
  private final boolean readsSummary;

  @Inject
  public Reranker(ComponentId id, RerankerConfig config, Metric metric) {
    super(id);
    this.config = config;
    metrics = new Metrics(metric, id);
    var settings =
        new NativeEngine.Settings(
            config.model().toString(),
            config.precision().name(),
            config.threads(),
            config.limits());
    try {
      handle =
          NativeEngine.loadReranker(
              settings, config.inputs(), config.output(), config.outputIndex());
    } catch (EngineException e) {
      throw new IllegalArgumentException(id.getName() + ": " + e.getMessage());
    }
    List<Source> sources = List.of(handle.call(NativeEngine::getSources));
    querySources = sources.stream().filter(source -> source.kind() == Source.Kind.QUERY).toList();
    hitSources = sources.stream().filter(source -> source.kind() != Source.Kind.QUERY).toList();
    readsSummary = sources.stream().anyMatch(source -> source.kind() == Source.Kind.SUMMARY_FIELD);
  }

  @Override
  public Result search(Query query, Execution execution) {
    String profile = config.rankProfile();
    boolean isSelected = profile.isEmpty() || profile.equals(query.getRanking().getProfile());
    if (!isSelected || query.getHits() == 0) return execution.search(query);

    var writer = new ValueWriter();
    try {
      if (query.getRanking().getSorting() != null) {
        throw new IllegalArgumentException("a query with a sort order cannot be reranked");
      }
      for (Source source : querySources) source.writeQueryInput(query, writer);
    } catch (IllegalArgumentException e) {
      return makeErrorResult(query, ErrorMessage.createIllegalQuery(formatError(e.getMessage())));
    }

    int offset = query.getOffset();
    int hitCount = query.getHits();
    Result result;
    try {
      query.setWindow(0, Math.max(Math.addExact(offset, hitCount), config.rerankCount()));
      result = execution.search(query);
      if (readsSummary) execution.fill(result, config.summaryClass());
    } finally {
      query.setWindow(offset, hitCount);
    }
    ErrorMessage error = rerank(query, result.hits(), writer);
    if (error != null) {
      // An error of the backend may be the cause, such as a timeout while filling the summaries.
      Result failed = makeErrorResult(query, error);
      if (result.hits().getError() != null) failed.hits().addError(result.hits().getError());
      return failed;
    }
    result.hits().trim(offset, hitCount);
    if (!config.returnMatchFeatures()) {
      for (Hit hit : result.hits()) hit.removeField(MATCH_FEATURES);
    }
    return result;
  }

  /** Returns null on success. {@code writer} contains the query's values. */
  private ErrorMessage rerank(Query query, HitGroup group, ValueWriter writer) {
    List<Hit> hits = new ArrayList<>(group.asList());
    hits.removeIf(hit -> hit.isAuxiliary() || hit instanceof HitGroup);
    if (hits.isEmpty()) return null;
    if (query.getTimeLeft() <= 0) {
      return ErrorMessage.createTimeout(formatError("no time is left for reranking"));
    }
    long startNanos = System.nanoTime();
    hits.sort(Comparator.comparing(Hit::getRelevance).reversed());
    int count = Math.min(hits.size(), config.rerankCount());
    double[] relevances = hits.stream().mapToDouble(hit -> hit.getRelevance().getScore()).toArray();
    try {
      writeHits(hits.subList(0, count), writer);
      handle.call(
          reranker -> {
            NativeEngine.rerank(
                reranker, writer.getBytes(), writer.getByteCount(), count, relevances);
            return null;
          });
    } catch (IllegalArgumentException e) {
      return ErrorMessage.createIllegalQuery(formatError(e.getMessage()));
    } catch (EngineException e) {
      String hit = e.getHitIndex() < 0 ? "" : formatHit(hits.get(e.getHitIndex()));
      String message = formatError(hit + e.getMessage());
      return e.isInvalidInput()
          ? ErrorMessage.createIllegalQuery(message)
          : ErrorMessage.createInternalServerError(message);
    } finally {
      metrics.recordCall(startNanos);
    }
    for (int i = 0; i < relevances.length; i++) hits.get(i).setRelevance(relevances[i]);
    group.sort();
    return null;
  }

  private void writeHits(List<Hit> hits, ValueWriter writer) {
    int queryBytes = writer.getByteCount();
    for (Hit hit : hits) {
      FeatureData features = hit.getField(MATCH_FEATURES) instanceof FeatureData data ? data : null;
      Inspector encoded = features == null ? null : features.inspect();
      try {
        for (Source source : hitSources) {
          if (source.kind() == Source.Kind.MATCH_FEATURE) {
            source.writeMatchFeature(features, encoded, writer);
          } else {
            source.writeSummaryField(hit, writer);
          }
        }
      } catch (IllegalArgumentException e) {
        throw new IllegalArgumentException(formatHit(hit) + e.getMessage());
      }
      if (hit == hits.get(0)) {
        writer.reserve((long) hits.size() * (writer.getByteCount() - queryBytes));
      }
    }
  }

  private static String formatHit(Hit hit) {
    return "hit " + hit.getId() + ": ";
  }

  private String formatError(String message) {
    return getId().getName() + ": " + message;
  }

  private Result makeErrorResult(Query query, ErrorMessage error) {
    metrics.recordError();
    return new Result(query, error);
  }

  @Override
  public void deconstruct() {
    handle.close();
  }
}
