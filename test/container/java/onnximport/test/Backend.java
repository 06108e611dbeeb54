package onnximport.test;

import com.fasterxml.jackson.databind.JsonNode;
import com.yahoo.search.Query;
import com.yahoo.search.Result;
import com.yahoo.search.Searcher;
import com.yahoo.search.result.Hit;
import com.yahoo.search.searchchain.Execution;
import java.util.Map;

/** Replaces a content cluster. The query property "corpus" contains the hits, as JSON. */
public final class Backend extends Searcher {
  @Override
  public Result search(Query query, Execution execution) {
    var result = new Result(query);
    JsonNode corpus = readCorpus(query);
    int end = Math.min(corpus.size(), query.getOffset() + query.getHits());
    for (int i = query.getOffset(); i < end; i++) {
      Hit hit = Fixtures.createHit(corpus.get(i));
      hit.setFillable();
      hit.setQuery(query);
      result.hits().add(hit);
    }
    result.setTotalHitCount(corpus.size());
    return result;
  }

  @Override
  public void fill(Result result, String summaryClass, Execution execution) {
    for (JsonNode description : readCorpus(result.getQuery())) {
      Hit hit = result.hits().get(description.get("id").asText());
      if (hit == null) continue;
      hit.setFilled(summaryClass);
      if (!"features".equals(summaryClass)) continue;
      for (Map.Entry<String, JsonNode> field : description.path("fields").properties()) {
        hit.setField(field.getKey(), Fixtures.createSummaryField(field.getValue()));
      }
    }
  }

  private static JsonNode readCorpus(Query query) {
    return Fixtures.parseJson(query.properties().getString("corpus"));
  }
}
