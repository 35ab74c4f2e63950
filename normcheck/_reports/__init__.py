"""Results as text, tables, pictures and files. Nothing here decides a verdict.

A report is a `document`: a list of tables, sections and remarks. `verify` builds one from its
`tables` and `sections`, and `console`, `markdown` and `page` each render any document. `junit` and
`json_report` are for programs, and list every case.
"""
