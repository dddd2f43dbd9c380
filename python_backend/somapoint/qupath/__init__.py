"""The QuPath door: installing the menu, and closed projects through paquo."""
