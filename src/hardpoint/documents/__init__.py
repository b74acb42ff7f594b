"""Reading the YAML and JSON that people write, with the line of everything in it.

A file becomes text in text.py, a tree of `Element`s in parse.py, and a schema's types in convert.py. Configs and
manifests both take this way. Every refusal is a `UsageError` that names the file.
"""
