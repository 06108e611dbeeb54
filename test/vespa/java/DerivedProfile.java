import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.yahoo.schema.derived.RankProfileList;
import com.yahoo.schema.derived.RawRankProfile;
import com.yahoo.vespa.config.search.core.RankingConstantsConfig;
import com.yahoo.vespa.config.search.core.RankingExpressionsConfig;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A rank profile as a content node receives it: parsed, typed, simplified and printed again. */
final class DerivedProfile {
  private static final Pattern FUNCTION_PROPERTY =
      Pattern.compile("rankingExpression\\((.+)\\)\\.(rankingScript|expressionName)");
  private static final Pattern INPUT_TYPE_PROPERTY =
      Pattern.compile("vespa\\.type\\.(attribute|query)\\.(.+)");
  private static final Pattern INPUT_FEATURE =
      Pattern.compile("\\b(attribute|query|bm25)\\([\\w.]+\\)");

  private final Deployment deployment;
  private final RankProfileList profiles;
  private final Map<String, List<String>> properties = new LinkedHashMap<>();

  DerivedProfile(Deployment deployment, RankProfileList profiles, String name) {
    this.deployment = deployment;
    this.profiles = profiles;
    RawRankProfile profile = profiles.getRankProfiles().get(name);
    if (profile == null) throw new IllegalArgumentException("Unknown rank profile " + name);
    for (var property : profile.configProperties()) {
      properties
          .computeIfAbsent(property.getFirst(), _ -> new ArrayList<>())
          .add(property.getSecond());
    }
  }

  /** Returns the `vespa.*` properties, which are settings rather than functions. */
  Map<String, List<String>> getVespaProperties() {
    Map<String, List<String>> settings = new LinkedHashMap<>(properties);
    settings.keySet().removeIf(name -> !name.startsWith("vespa."));
    return settings;
  }

  /** Converts the profile to a manifest whose file paths are relative to the package. */
  ObjectNode toManifest() throws IOException {
    ObjectNode manifest = JsonNodeFactory.instance.objectNode();
    Map<String, String> functions = collectFunctions();
    var inputs = manifest.putArray("inputs");
    collectInputTypes(functions)
        .forEach((feature, type) -> inputs.addObject().put("feature", feature).put("type", type));

    var constants = manifest.putArray("constants");
    var config = new RankingConstantsConfig.Builder().constant(profiles.getConstantsConfig());
    for (var constant : config.build().constant()) {
      constants
          .addObject()
          .put("feature", "constant(" + constant.name() + ")")
          .put("type", constant.type())
          .put("file", constant.fileref().value());
    }

    var definitions = manifest.putArray("functions");
    functions.forEach(
        (name, text) -> {
          ObjectNode function = definitions.addObject().put("name", name).put("expression", text);
          List<String> type = properties.get("rankingExpression(" + name + ").type");
          if (type == null) return;
          function.put("type", Tensors.formatType(Tensors.parseType(type.getFirst())));
        });
    return manifest;
  }

  private Map<String, String> collectFunctions() throws IOException {
    Map<String, String> functions = new LinkedHashMap<>();
    for (var property : properties.entrySet()) {
      Matcher key = FUNCTION_PROPERTY.matcher(property.getKey());
      if (!key.matches()) continue;
      String value = String.join("", property.getValue());
      boolean inline = key.group(2).equals("rankingScript");
      functions.put(key.group(1), inline ? value : readExpressionFile(value));
    }
    for (String phase : List.of("firstphase", "secondphase")) {
      // The config model generates no function for a phase that is only a call.
      List<String> call = properties.get("vespa.rank." + phase);
      if (call != null) functions.putIfAbsent(phase, call.getFirst());
    }
    return functions;
  }

  /** The config model moves a long expression into a file, and leaves its name in the property. */
  private String readExpressionFile(String name) throws IOException {
    var config = new RankingExpressionsConfig.Builder().expression(profiles.getExpressionsConfig());
    for (var expression : config.build().expression()) {
      if (!expression.name().equals(name)) continue;
      byte[] bytes = Tensors.readDecompressed(deployment.resolveFile(expression.fileref()));
      return new String(bytes, StandardCharsets.UTF_8);
    }
    throw new IllegalArgumentException("Unknown expression file " + name);
  }

  /** Returns the type of each input of {@code functions}. Only tensors have a type property. */
  private Map<String, String> collectInputTypes(Map<String, String> functions) {
    Map<String, String> types = new LinkedHashMap<>();
    for (String text : functions.values()) {
      INPUT_FEATURE.matcher(text).results().forEach(input -> types.put(input.group(), "double"));
    }
    properties.forEach(
        (name, values) -> {
          Matcher key = INPUT_TYPE_PROPERTY.matcher(name);
          if (!key.matches()) return;
          String feature = key.group(1) + "(" + key.group(2) + ")";
          types.replace(feature, Tensors.formatType(Tensors.parseType(values.getFirst())));
        });
    return types;
  }
}
