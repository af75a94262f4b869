"""Turns a user's files into the pixels of studies.

A film passes through these in order:

- `inputs` sorts files into studies, by what `header` reads in them.
- `reader` decodes a `source` into grey levels, with `pictures` or with `dicom` and `display`.
- `pixels` resizes it for the encoder.
- `guards` says from its `layout` whether it is a whole chest, and in which pose.

`data.read_study` does the last three for a study, and acts on what the guards say.
"""
