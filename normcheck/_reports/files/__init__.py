"""Reports as JSON, JUnit, Markdown and HTML."""
