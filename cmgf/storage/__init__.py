"""Model files. docs/file-format.md describes them.

`archive` reads and writes a document of JSON and arrays. `schema` turns a learner into such a
document and back, and `version1` turns an old document into today's. So no class's name or field
is any part of the format.
"""
