import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Fits and predicts with the standard client, which offers HTTP/2 on each new connection. */
public class Caller {
    static String post(String address, String body) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(address))
                .header("Content-Type", "application/json")
                .POST(HttpRequest.BodyPublishers.ofString(body));
        return HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString()).body();
    }

    public static void main(String[] arguments) throws Exception {
        String model = post(arguments[0] + "/fit", "{\"formula\": \"y ~ x\", \"data\": {\"x\": [1, 2, 3], \"y\": [2, 4, 6]}}");
        String id = model.split("\"")[3];
        System.out.println(post(arguments[0] + "/predict", "{\"model_id\": \"" + id + "\", \"data\": {\"x\": [5]}}"));
    }
}
