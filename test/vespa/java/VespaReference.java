import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.yahoo.yolean.Exceptions;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import org.xml.sax.SAXException;

/**
 * Serves requests with Vespa's Java code: one JSON response line for each line of standard input. A
 * request selects one of four targets:
 *
 * <pre>
 * {"manifest": FILE}                                     the emitted expressions
 * {"application": DIR, "schema": NAME, "profile": NAME}  a content node's derived expressions
 * {"application": DIR, "schema": NAME, "model": NAME}    a profile evaluated as a global phase
 * {"application": DIR, "model": NAME}                    stateless model evaluation
 * </pre>
 *
 * It also has "documents", a list of {feature: cells}, and "outputs", the functions to evaluate.
 * The response has either "documents", a list of {function: {"type", "values"}}, or "error". The
 * request {"hash": TEXT} returns the hash of a string.
 */
public final class VespaReference {
  private static final ObjectMapper JSON = new ObjectMapper();

  private VespaReference() {}

  static void main() {
    PrintStream responses = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    System.setOut(System.err); // Keeps Vespa's logging out of the responses.
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    requests.lines().forEach(line -> responses.println(handleRequest(line)));
    System.exit(0); // Does not wait for the config model's idle threads.
  }

  private static ObjectNode handleRequest(String line) {
    ObjectNode response = JSON.createObjectNode();
    try {
      JsonNode request = JSON.readTree(line);
      if (request.has("hash")) {
        response.put("hash", Tensors.hashString(request.get("hash").asText()));
      } else if (request.has("manifest")) {
        Path file = Path.of(request.get("manifest").asText());
        var manifest = new Manifest(JSON.readTree(file.toFile()), file.getParent());
        scoreDocuments(manifest, request, response);
      } else {
        deployAndScore(Path.of(request.required("application").asText()), request, response);
      }
    } catch (Exception | StackOverflowError e) {
      e.printStackTrace();
      response.put("error", e.getClass().getSimpleName() + ": " + Exceptions.toMessageString(e));
    }
    return response;
  }

  private static void deployAndScore(Path directory, JsonNode request, ObjectNode response)
      throws IOException, SAXException {
    try (Deployment deployment = new Deployment(directory)) {
      deployment.getWarnings().forEach(response.putArray("warnings")::add);
      var profiles =
          request.has("schema")
              ? deployment.getRankProfiles(request.get("schema").asText())
              : deployment.getStatelessModels();
      if (request.has("model")) {
        var model = new ContainerModel(deployment, profiles, request.get("model").asText());
        scoreDocuments(model, request, response);
        return;
      }
      var profile = new DerivedProfile(deployment, profiles, request.required("profile").asText());
      response.set("properties", JSON.valueToTree(profile.getVespaProperties()));
      ObjectNode manifest = profile.toManifest();
      response.set("functions", manifest.get("functions"));
      scoreDocuments(new Manifest(manifest, directory), request, response);
    }
  }

  private static void scoreDocuments(Scorer scorer, JsonNode request, ObjectNode response) {
    var results = response.putArray("documents");
    for (JsonNode document : request.path("documents")) {
      ObjectNode result = results.addObject();
      var evaluate = scorer.bindDocument(document);
      for (JsonNode name : request.required("outputs")) {
        result.set(name.asText(), Tensors.toJson(evaluate.apply(name.asText())));
      }
    }
  }
}
