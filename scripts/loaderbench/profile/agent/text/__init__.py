"""Evidence for the checks of text, and the decoded text for the page."""
