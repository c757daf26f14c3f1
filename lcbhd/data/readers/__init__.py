"""One module for each label format, and what those modules share."""
