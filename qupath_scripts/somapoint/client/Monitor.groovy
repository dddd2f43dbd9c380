package somapoint.client

/** Where long work reports, and learns that it should stop. */
interface Monitor {
    /** The fraction and the seconds are negative when unknown. */
    void progress(String stage, double fraction, double secondsLeft)

    void note(String message)

    boolean isCancelled()
}
