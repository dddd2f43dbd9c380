// Prints each of the given files that has a syntax error. No class is resolved, so QuPath is not needed.
import org.codehaus.groovy.control.CompilationFailedException
import org.codehaus.groovy.control.CompilationUnit
import org.codehaus.groovy.control.Phases

args.each { path ->
    try {
        new CompilationUnit().tap { addSource(path, new File(path).getText('UTF-8')) }.compile(Phases.CONVERSION)
    } catch (CompilationFailedException error) {
        println "INVALID ${new File(path).name}\n$error.message"
    }
}
