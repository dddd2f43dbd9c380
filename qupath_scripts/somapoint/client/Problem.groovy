package somapoint.client

import groovy.transform.InheritConstructors

/** A fault whose message tells the user what to do. */
@InheritConstructors
class Problem extends RuntimeException {}
