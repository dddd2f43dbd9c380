package somapoint.client

import com.google.gson.Gson
import com.google.gson.GsonBuilder
import com.google.gson.JsonParseException
import com.google.gson.ToNumberPolicy
import groovy.transform.CompileStatic

import javax.net.ssl.SSLContext
import javax.net.ssl.TrustManagerFactory
import java.net.http.HttpClient
import java.net.http.HttpRequest
import java.net.http.HttpRequest.BodyPublisher
import java.net.http.HttpRequest.BodyPublishers
import java.net.http.HttpResponse
import java.nio.charset.StandardCharsets
import java.nio.file.Path
import java.security.DigestInputStream
import java.security.KeyStore
import java.security.MessageDigest
import java.security.cert.CertificateFactory
import java.time.Duration
import java.util.concurrent.ConcurrentHashMap

/** Requests to the server. Nothing in this package may use a QuPath class. */
@CompileStatic
class Backend {
    static final Gson JSON = new GsonBuilder().setObjectToNumberStrategy(ToNumberPolicy.LONG_OR_DOUBLE).create()
    /** An ensemble is most of a gigabyte, too much to read again for every click. */
    private static final Map<List<Object>, String> DIGESTS = new ConcurrentHashMap<>()

    final String url
    private final String token
    private final HttpClient http

    /** `certificate` is a PEM file to trust, for a server with a self-signed one. */
    Backend(String url, String token, File certificate = null) {
        this.url = url.trim().replaceAll('/+$', '')
        this.token = token.trim()
        boolean local = this.url ==~ /https?:\/\/(127\.0\.0\.1|localhost|\[::1\])(:\d+)?/
        if (!local && !(this.url ==~ /https:\/\/[\w.\-:\[\]]+/))
            throw new Problem("\"$url\" is not a safe address. In Settings, give one like https://name:8765.")
        // The default HTTP/2 upgrade makes uvicorn see empty bodies.
        def builder = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).connectTimeout(Duration.ofSeconds(10))
        if (local)
            builder.proxy(HttpClient.Builder.NO_PROXY)
        if (certificate != null)
            builder.sslContext(trusting(certificate))
        http = builder.build()
    }

    Map get(String path) {
        parse(bytes('GET', path))
    }

    Map post(String path, Object body) {
        parse(postForBytes(path, body))
    }

    byte[] postForBytes(String path, Object body) {
        bytes('POST', path, BodyPublishers.ofString(JSON.toJson(body)), 'application/json')
    }

    byte[] bytes(String method, String path, BodyPublisher body = BodyPublishers.noBody(),
                 String type = 'application/octet-stream') {
        def response = send(method, path, body, type, HttpResponse.BodyHandlers.ofByteArray())
        if (response.statusCode() >= 300)
            throw new Problem(reason(response))
        response.body()
    }

    /** The server's id for the file, which is sent only if the server lacks it. */
    String upload(File file) {
        String id = DIGESTS.computeIfAbsent([file.absolutePath, file.length(), file.lastModified()] as List<Object>) { digestOf(file) }
        if (send('HEAD', "/files/$id", BodyPublishers.noBody(), 'text/plain', HttpResponse.BodyHandlers.discarding()).statusCode() != 200)
            bytes('POST', '/files', BodyPublishers.ofFile(file.toPath()))
        id
    }

    /** Straight to disk, as a model may be larger than the free heap. */
    void download(String id, File file) {
        Installation.replaceWhole(file, false) { Path draft ->
            if (send('GET', "/files/$id", BodyPublishers.noBody(), 'text/plain', HttpResponse.BodyHandlers.ofFile(draft)).statusCode() != 200)
                throw new Problem('The server no longer has the model. Train again.')
        }
    }

    private static String digestOf(File file) {
        def digest = MessageDigest.getInstance('SHA-256')
        new DigestInputStream(file.newInputStream(), digest).withCloseable { it.transferTo(OutputStream.nullOutputStream()) }
        digest.digest().encodeHex().toString()
    }

    private <T> HttpResponse<T> send(String method, String path, BodyPublisher body, String type, HttpResponse.BodyHandler<T> handler) {
        def request = HttpRequest.newBuilder(URI.create("$url/v1$path")).method(method, body)
                .header('Authorization', 'Bearer ' + token).header('Content-Type', type)
                .timeout(Duration.ofMinutes(path == '/files' ? 120 : 5)).build()
        try {
            return http.send(request, handler)
        } catch (IOException error) {
            throw new Problem("Cannot reach the somapoint server at $url ($error). " +
                    'Try again, or check Extensions > Somapoint > Settings.', error)
        }
    }

    private static Map parse(byte[] json) {
        JSON.fromJson(new String(json, StandardCharsets.UTF_8), Map)
    }

    private static String reason(HttpResponse<byte[]> response) {
        try {
            def detail = parse(response.body())?.get('detail')
            // The bare "Not Found" is from a server that lacks the route.
            if (detail instanceof String && detail != 'Not Found')
                return detail
        } catch (JsonParseException ignored) {
            // Not our server's own wording, so it is quoted below.
        }
        "The server answered ${response.statusCode()}: ${new String(response.body(), StandardCharsets.UTF_8).take(500)}. " +
                'Check that the menu and the server are of the same version.'
    }

    private static SSLContext trusting(File certificate) {
        if (!certificate.isFile())
            throw new Problem("There is no certificate at $certificate. Correct it in Settings.")
        def store = KeyStore.getInstance(KeyStore.defaultType)
        store.load(null, null)
        certificate.withInputStream {
            store.setCertificateEntry('server', CertificateFactory.getInstance('X.509').generateCertificate(it))
        }
        def trust = TrustManagerFactory.getInstance(TrustManagerFactory.defaultAlgorithm)
        trust.init(store)
        def context = SSLContext.getInstance('TLS')
        context.init(null, trust.trustManagers, null)
        context
    }
}
