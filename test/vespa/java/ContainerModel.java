import ai.vespa.models.evaluation.FunctionEvaluator;
import ai.vespa.models.evaluation.Model;
import ai.vespa.models.evaluation.ModelsEvaluator;
import com.fasterxml.jackson.databind.JsonNode;
import com.yahoo.config.FileReference;
import com.yahoo.filedistribution.fileacquirer.FileAcquirer;
import com.yahoo.schema.derived.RankProfileList;
import com.yahoo.tensor.Tensor;
import com.yahoo.vespa.config.search.RankProfilesConfig;
import com.yahoo.vespa.config.search.core.OnnxModelsConfig;
import com.yahoo.vespa.config.search.core.RankingConstantsConfig;
import com.yahoo.vespa.config.search.core.RankingExpressionsConfig;
import java.io.File;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;

/** A `.model`, or a rank profile's global phase, loaded with the container's model evaluator. */
final class ContainerModel implements Scorer {
  private final Model model;

  ContainerModel(Deployment deployment, RankProfileList models, String name) {
    var profiles = new RankProfilesConfig.Builder().rankprofile(models.getRankProfilesConfig());
    var constants = new RankingConstantsConfig.Builder().constant(models.getConstantsConfig());
    var expressions =
        new RankingExpressionsConfig.Builder().expression(models.getExpressionsConfig());
    var evaluator =
        new ModelsEvaluator(
            profiles.build(),
            constants.build(),
            expressions.build(),
            new OnnxModelsConfig.Builder().build(),
            new LocalFileAcquirer(deployment));
    model = evaluator.requireModel(name);
  }

  @Override
  public Function<String, Tensor> bindDocument(JsonNode document) {
    return name -> {
      FunctionEvaluator evaluator = model.evaluatorOf(name);
      for (var argument : evaluator.function().argumentTypes().entrySet()) {
        JsonNode cells = document.required(argument.getKey());
        evaluator.bind(argument.getKey(), Tensors.fromJson(argument.getValue(), cells));
      }
      return evaluator.evaluate();
    };
  }

  private record LocalFileAcquirer(Deployment deployment) implements FileAcquirer {
    @Override
    public File waitFor(FileReference reference, long timeout, TimeUnit unit) {
      return deployment.resolveFile(reference).toFile();
    }

    @Override
    public void shutdown() {}
  }
}
