// Prints every image's saved objects.
import qupath.lib.io.GsonTools

def objects = project.imageList.collect { entry ->
    entry.readHierarchy().getAllObjects(false).collect {
        [id: it.getID() as String, parent: it.parent.isRootObject() ? null : it.parent.getID() as String, detection: it.isDetection(),
         x : it.getROI().centroidX, y: it.getROI().centroidY, area: it.getROI().getArea(), pathClass: it.pathClass as String]
    }
}
println 'OBJECTS ' + GsonTools.getInstance().toJson(objects)
