package somapoint.ui

import javafx.beans.binding.Bindings
import javafx.scene.Node
import javafx.scene.control.ButtonBar
import javafx.scene.control.ButtonType
import javafx.scene.control.CheckBox
import javafx.scene.control.ComboBox
import javafx.scene.control.Label
import javafx.scene.control.PasswordField
import javafx.scene.control.TextField
import javafx.scene.layout.FlowPane
import javafx.scene.layout.GridPane
import javafx.scene.layout.Region
import qupath.fx.dialogs.Dialogs
import qupath.fx.dialogs.FileChoosers

/** The dialogs that ask something. Each gives null when cancelled. */
class Forms {
    static final String LAY_FRAMES = 'Lay frames', GO_ON = 'Go on clicking', SHOW_RESULT = 'Show the result'

    /** Which of `buttons` was pressed. The first is the default. */
    static String ask(String title, String text, List<String> buttons, Map<String, Node> fields = [:], boolean cancellable = true) {
        def grid = new GridPane(hgap: 10, vgap: 10)
        grid.add(new Label(text: text, wrapText: true, prefWidth: 520, minHeight: Region.USE_PREF_SIZE), 0, 0, 2, 1)
        fields.eachWithIndex { name, field, row -> grid.addRow(row + 1, new Label(text: name, minWidth: Region.USE_PREF_SIZE), field) }
        def types = buttons.withIndex().collect { name, index ->
            new ButtonType(name, index == 0 ? ButtonBar.ButtonData.OK_DONE : ButtonBar.ButtonData.OTHER)
        }
        def pressed = Dialogs.builder().title("Somapoint: $title").content(grid)
                .buttons((cancellable ? types + ButtonType.CANCEL : types) as ButtonType[]).showAndWait().orElse(null)
        pressed in types ? pressed.text : null
    }

    static ComboBox<String> choice(List<String> options, String chosen) {
        new ComboBox<String>().tap { items.setAll(options); value = chosen in options ? chosen : options[0] }
    }

    /** `last` are the choices made before, which are offered again. */
    static Map training(Map info, Map survey, List<String> channelNames, Map last) {
        def method = choice(info.methods, last.method), effort = choice(info.efforts, last.effort ?: 'standard')
        def classes = ticks(survey.teaching.collectEntries { name, count -> [name, "${name ?: 'No class'} ($count)"] }, last.untickedClasses)
        def channels = ticks(channelNames.collectEntries { [it, it] }, last.untickedChannels)
        def labels = choice(info.syntheses, last.synthesis ?: 'refined')
        def members = ticks(info.members.collectEntries { [it, it] }, last.untickedMembers)
        def scratch = ticks(info.members.collectEntries { [it, it] }, info.members - (last.from_scratch ?: []))
        members.disableProperty().bind(method.valueProperty().isNotEqualTo('ensemble'))
        scratch.disableProperty().bind(Bindings.createBooleanBinding({ !(method.value in info.pretrained_methods) }, method.valueProperty()))
        def fields = [Method : method, Effort: effort, Labels: labels, 'Classes that are cells': classes, Channels: channels,
                      Members: members, 'From scratch': scratch]
        String text = survey.advice + '\nfast takes about a minute at quick effort and under five at standard. ' +
                'Without a GPU, the other networks take ten minutes or more even at quick. ensemble downloads ImageNet weights ' +
                'for the members that are not trained from scratch, and kaggle2018 and mask-rcnn those of resnet34.'
        if (!ask('Train', text, ['Train'], fields))
            return null
        [method  : method.value, effort: effort.value, synthesis: labels.value,
         members : members.disabled ? null : ticked(members, true), untickedMembers: ticked(members, false),
         from_scratch: scratch.disabled ? null : ticked(scratch, true),
         classes : classes.children ? ticked(classes, true) : null, untickedClasses: ticked(classes, false),
         channels: ticked(channels, false) ? ticked(channels, true) : null, untickedChannels: ticked(channels, false)]
    }

    static Map audit(int selectedRegions, boolean hasFrames, int waitingFrames) {
        def frames = choice(['10', '25', '50', '100'], '25'), thickness = new TextField(promptText: 'optional, for Abercrombie\'s correction')
        String text = "Frames are laid at random over ${selectedRegions ? 'the selected annotations' : 'all that has been searched'}, " +
                'and the detections are hidden. Click the middle of every cell that lies in or touches a frame, then choose Mark finished.'
        def buttons = (waitingFrames ? [GO_ON] : []) + (hasFrames ? [SHOW_RESULT] : []) + LAY_FRAMES
        String pressed = ask('Audit', text, buttons, [Frames: frames] + (hasFrames ? ['Section thickness, \u00b5m': thickness] : [:]))
        pressed ? [action: pressed, frames: frames.value as int, thickness: thickness.text.trim()] : null
    }

    static Map study(Map last) {
        def channel = new TextField(text: last.positive ?: '', promptText: 'optional, such as cFos or DAB')
        def level = new TextField(text: last.positive_above ?: '')
        String text = 'Counts the cells of every image as they stand now, per annotated region. ' +
                'Animal and group come from the images\' metadata "Animal" and "Group", or from a CSV with the columns image, animal and group.'
        String pressed = ask('Study table', text, ['Use metadata', 'Choose a CSV'], ['Positive in channel': channel, 'if its mean is above': level])
        File animals = pressed == 'Choose a CSV' ? FileChoosers.promptForFile('A table of images, animals and groups') : null
        pressed == 'Use metadata' || animals != null ? [animals: animals, positive: channel.text.trim(), positive_above: level.text] : null
    }

    static Map settings(Map current) {
        def fields = ['Server address'  : new TextField(text: current.url ?: '', promptText: 'https://name:8765', prefColumnCount: 30),
                      Token             : new PasswordField(text: current.token ?: ''),
                      'Certificate file': new TextField(text: current.certificate ?: '', promptText: 'only if self-signed')]
        String text = 'Leave the address empty to work on this computer. For another machine, run "somapoint serve" there; ' +
                'QuPath sends it the pixels.'
        ask('Settings', text, ['Save'], fields) ? [['url', 'token', 'certificate'], fields.values()*.text*.trim()].transpose().collectEntries() : null
    }

    private static FlowPane ticks(Map<String, String> labels, List<String> unticked) {
        new FlowPane(10, 6).tap {
            children.setAll(labels.collect { name, label ->
                new CheckBox(text: label, userData: name, selected: !(name in unticked), mnemonicParsing: false)
            })
        }
    }

    private static List<String> ticked(FlowPane pane, boolean wanted) {
        pane.children.findAll { it.selected == wanted }*.userData
    }
}
