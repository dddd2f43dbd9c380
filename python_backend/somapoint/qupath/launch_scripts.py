"""The Groovy scripts that the installer generates. Each evaluates launch.groovy."""

import re
from pathlib import Path
from urllib.parse import quote

_HEADER = "// Written by `somapoint qupath install`, which will replace it.\n"
_LITERAL = re.compile(r"URLDecoder\.decode\('[^']*', 'UTF-8'\)|(?<=File\()'[^']*'")


def create_command_script(library: Path, method: str | None) -> str:
    """Return a script that runs the menu's `method`, or with None adds the menu."""
    command = "null" if method is None else groovy_text(method)
    return (
        f"{_HEADER}def folder = new File({groovy_text(str(library))})\n"
        "def arguments = binding.hasVariable('args') ? args as List ?: [] : []\n"
        f"def given = new Binding(folder: folder, command: {command}, arguments: arguments)\n"
        "def shell = new GroovyShell(this.class.classLoader, given)\n"
        "shell.evaluate(new File(folder, 'launch.groovy'))\n"
    )


def create_startup_script(library: Path, user_script: str | None) -> str:
    """Return a script that adds the menu, and then runs `user_script` whether or not that fails."""
    script = create_command_script(library, None)
    if not user_script:
        return script
    # Through QuPath, so that it runs just as it did.
    file = f"new File({groovy_text(user_script)})"
    run = "qupath.lib.gui.QuPathGUI.instance.runScript"
    return f"try {{\n{script}}} finally {{\nif ({file}.exists()) {run}({file}, null)\n}}\n"


def differs_only_in_paths(script: str, other_script: str) -> bool:
    return _LITERAL.sub("", script) == _LITERAL.sub("", other_script)


def groovy_text(text: str) -> str:
    """A Groovy expression for any text, in plain ASCII that nothing in it can break out of."""
    return f"URLDecoder.decode('{quote(text)}', 'UTF-8')" if quote(text) != text else f"'{text}'"
