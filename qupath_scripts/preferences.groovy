// Run by qupath/preferences.py under `QuPath script`. The file that SOMAPOINT_PREFERENCES_FILE names
// holds the values to store, if any, and receives the current ones. QuPath would split an argument at commas.
import com.google.gson.GsonBuilder
import qupath.lib.gui.prefs.PathPrefs

def json = new GsonBuilder().serializeNulls().create()
def file = new File(System.getenv('SOMAPOINT_PREFERENCES_FILE'))
def properties = [startup_script: PathPrefs.startupScriptProperty(), user_directory: PathPrefs.userPathProperty()]
Map updates = json.fromJson(file.getText('UTF-8'), Map)
updates.each { key, value -> properties[key].set(value) }
if (updates && !PathPrefs.savePreferences())
    throw new IOException('The preferences could not be saved')
def values = properties.collectEntries { key, property -> [key, property.get() ?: null] }
file.setText(json.toJson(values + [default_user_directory: PathPrefs.defaultQuPathUserDirectory.toString()]), 'UTF-8')
