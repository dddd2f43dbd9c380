package somapoint.client

import java.net.http.HttpRequest.BodyPublishers
import java.util.concurrent.CancellationException
import java.util.concurrent.Executors
import java.util.concurrent.atomic.AtomicReference
import java.util.function.Function

/** A job on the server. Closing it stops it and deletes its results there. */
class Job implements Closeable {
    private static final int TILE_THREADS = Math.max(2, Math.min(8, Runtime.runtime.availableProcessors()))

    private final Backend backend
    private final String path
    Map result

    private Job(Backend backend, Map spec) {
        this.backend = backend
        path = '/jobs/' + backend.post('/jobs', spec).id
    }

    /** Waits for the job, answering each of its requests for pixels with `readTile`. */
    static Job run(Backend backend, Map spec, Function<Map, byte[]> readTile, Monitor monitor) {
        def job = new Job(backend, spec)
        try {
            job.follow(readTile, monitor)
            return job
        } catch (Throwable error) {
            job.close()
            throw error
        }
    }

    CellBatch batch(int number) {
        new CellBatch(backend.bytes('GET', "$path/cells/$number"))
    }

    /** The server's plan for putting the job's cells among `objects`: `remove`, `add` and `ledger` are byte arrays. */
    Map merge(Map objects) {
        backend.post("$path/merge", objects).collectEntries { name, value ->
            [name, name in ['remove', 'add', 'ledger'] ? Base64.decoder.decode(value as String) : value]
        }
    }

    @Override
    void close() {
        // An interrupted thread could not send the request that frees the server's CPU.
        boolean interrupted = Thread.interrupted()
        try {
            backend.bytes('DELETE', path)
        } catch (Problem ignored) {
            // The server has gone, and the job with it.
        } finally {
            if (interrupted)
                Thread.currentThread().interrupt()
        }
    }

    private void follow(Function<Map, byte[]> readTile, Monitor monitor) {
        def senders = Executors.newFixedThreadPool(TILE_THREADS)
        def failure = new AtomicReference<Throwable>()
        Set taken = []
        Map status = [revision: -1, log: []]
        try {
            while (status.state != 'done') {
                int logged = status.log.size()
                status = backend.get("$path?after=${status.revision}&wait_s=0.25")
                status.log.drop(logged).each { monitor.note(it) }
                if (monitor.cancelled || status.state == 'cancelled')
                    throw new CancellationException()
                if (status.state == 'failed')
                    throw new Problem(status.error as String)
                if (failure.get())
                    throw new Problem("The image's pixels could not be sent (${failure.get().message}). " +
                            'Check that its file is whole and can be reached.', failure.get())
                monitor.progress(status.stage, known(status.fraction), known(status.seconds_left))
                status.tiles_wanted.findAll { taken.add(it.id) }.each { Map tile ->
                    senders.execute {
                        try {
                            backend.bytes('PUT', "$path/tiles/${tile.id}", BodyPublishers.ofByteArray(readTile.apply(tile)))
                        } catch (Throwable error) {
                            failure.compareAndSet(null, error.message ? error : error.cause ?: error)
                        }
                    }
                }
            }
            result = status.result
        } finally {
            // Not shutdownNow: an interrupt closes the file channel that the viewer reads from too.
            senders.queue.clear()
            senders.shutdown()
        }
    }

    private static double known(Number value) {
        value == null ? -1d : value.doubleValue()
    }
}
