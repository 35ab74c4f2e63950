"""Results as text, tables, pictures and files. Nothing here decides a verdict."""
